#include "runtime/program/program.h"

#include <algorithm>

namespace baton {

RowRange Program::rows_of(int microbatch, std::int64_t rows) const {
  const std::int64_t parts = std::clamp<std::int64_t>(rows / least_microbatch_rows, 1, microbatches);
  if (microbatch >= parts) return {.first = rows, .count = 0};
  const std::int64_t size = rows / parts;
  const std::int64_t larger = rows % parts;
  return {.first = (microbatch * size) + std::min<std::int64_t>(microbatch, larger),
          .count = size + (microbatch < larger ? 1 : 0)};
}

}  // namespace baton
