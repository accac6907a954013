#pragma once

#include <deque>
#include <future>
#include <optional>

#include "runtime/job/job.h"
#include "runtime/train/rank_loop.h"

namespace baton {

struct BatchRequest {
  std::int64_t step = 0;
  std::vector<std::int64_t> rows;
  /// Training changes images at random; evaluation does not.
  std::optional<std::uint64_t> augmentation_seed;
};

/// Loads what one rank reads of each batch. Slow data is loaded ahead, on other threads.
class Loader {
 public:
  /// `requests` gives the batches in order, and then nothing. The first three must outlive the loader.
  Loader(const Job& job, const Dataset& data, const RankLoop& loop,
         std::function<std::optional<BatchRequest>()> requests);

  /// Nothing after the last.
  std::optional<Step> next();

 private:
  Step load(const BatchRequest& request) const;
  at::Tensor load_input(const Input& input, const BatchRequest& request, Rows lengths) const;

  const Job& job_;
  const Dataset& data_;
  c10::Device device_;
  std::function<std::optional<BatchRequest>()> requests_;
  /// Of Program::inputs.
  std::vector<int> read_;
  /// The inputs of which the rank needs more rows than its own micro-batches'.
  std::set<std::string> read_whole_;
  std::set<int> microbatches_;
  std::size_t workers_ = 0;
  std::deque<std::future<Step>> ahead_;
};

}  // namespace baton
