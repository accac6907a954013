#pragma once

#include <span>
#include <vector>

#include "runtime/engine/kernels/attention.h"

namespace baton {

/// The queries or the keys of one row of the batch.
struct Tokens {
  /// Where they lie in their tensor.
  std::int64_t batch = 0;
  std::int64_t first = 0;
  /// Their places in the row, ascending.
  std::vector<std::int32_t> positions;
  /// A query sees the keys with its own group. No query has that of a hidden key.
  std::vector<std::int32_t> groups;

  std::int64_t count() const { return std::ssize(positions); }
};

struct AttentionRow {
  Tokens queries;
  Tokens keys;
  /// The keys from here on are hidden.
  std::int64_t end_of_visible = 0;
};

std::vector<AttentionRow> rows_of(const Attention& attention);

}  // namespace baton
