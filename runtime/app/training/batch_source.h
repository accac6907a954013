#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/data/dataset.h"
#include "runtime/program/program.h"

namespace baton {

/// Where a batch stands in its data.
struct Position {
  std::int64_t epoch = 1;
  bool ends_epoch = false;
  /// Gives what a Python loader needs to go on after the batch. Empty for other data.
  std::function<std::string()> loader_state;
};

/// The samples of one step.
struct Batch {
  std::int64_t step = 0;
  Position position;
  std::shared_ptr<const Dataset> data;
  std::vector<std::int64_t> samples;
  /// Training changes images at random; evaluation does not.
  std::optional<std::uint64_t> augmentation_seed;
};

/// Where one rank's batches come from: files, a Python loader, or a C++ function. All ranks get the same.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  /// Nothing after the last.
  virtual std::optional<Batch> next() = 0;
  /// Whether it has ended early, so that the run is to be resumed.
  virtual bool is_cut_short() const { return false; }
};

/// All samples of `data`, which has had no check yet. Throws a UserError if `program` cannot take them.
Batch checked_batch(const Program& program, std::int64_t step, Dataset data, bool trains);

}  // namespace baton
