#pragma once

#include <deque>
#include <exception>
#include <future>
#include <optional>

#include "runtime/app/training/batch_source.h"
#include "runtime/engine/step/rank_loop.h"
#include "runtime/program/guards.h"

namespace baton {

/// Loads what one rank reads of each batch. Slow data is loaded ahead, on other threads.
class Loader {
 public:
  /// Each step takes its seed and its choice of kernels from `pattern`. The loop must outlive the loader.
  Loader(std::unique_ptr<BatchSource> source, const RankLoop& loop, Step pattern);

  /// Nothing after the last.
  std::optional<Step> next();
  /// Of the latest step.
  const Position& position() const { return position_; }
  const BatchSource& source() const { return *source_; }

 private:
  Step load(const Batch& batch) const;
  at::Tensor load_input(const Input& input, const Batch& batch, IndexSpan lengths) const;

  std::unique_ptr<BatchSource> source_;
  const Program& program_;
  GuardCheck guards_;
  c10::Device device_;
  Step pattern_;
  /// Of Program::inputs.
  std::vector<int> read_;
  /// The inputs of which the rank needs more samples than its own micro-batches'.
  std::set<std::string> read_whole_;
  std::set<int> microbatches_;
  std::size_t workers_ = 0;
  Position position_;
  /// What the source threw, which waits for the batches before it.
  std::exception_ptr failure_;
  std::deque<std::pair<Position, std::future<Step>>> ahead_;
};

}  // namespace baton
