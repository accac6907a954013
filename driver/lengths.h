#pragma once

#include "compiler/frontend/frontend.h"
#include "runtime/io/data/dataset.h"

namespace baton {

/// Which axes of the data are taken to have one length.
enum class Ties : std::uint8_t {
  /// Those that the file says so of, and those that differ by the same number in all samples.
  proven,
  /// Also those that are equal in most samples. The others are then named as faults.
  likely,
};

struct LengthRequest {
  /// The training data comes first.
  std::vector<const Dataset*> data;
  /// Pads all samples to the longest.
  bool fixed = false;
  Ties ties = Ties::proven;
  /// The most of the lengths that count slots, by their presence masks.
  std::map<std::string, std::int64_t> slots;
};

bool is_ragged(const LengthRequest& request, const std::string& array);

/// Gives the arrays that the model takes a length wherever their samples differ, or where `--max-length` asks
/// for one and the file allows it. Leaves the others out of `trace`.
void choose_lengths(const Model& model, const LengthRequest& request, TraceRequest& trace);

/// Seeded samples from all over the data, as a few batches.
std::vector<std::vector<std::int64_t>> pick_batches(std::int64_t samples, std::int64_t batch_size);

}  // namespace baton
