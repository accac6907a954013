#include "runtime/program/split.h"

#include <algorithm>
#include <numeric>

namespace baton {
namespace {

Size scaled(Size size, std::int64_t from, std::int64_t to) {
  return to * divided(size, {.fixed = from}).value_or(Size{size.per_sample / from, size.fixed / from});
}

}  // namespace

std::int64_t Split::period() const { return std::reduce(segments.begin(), segments.end()); }

std::int64_t Split::part_period() const {
  std::int64_t sum = 0;
  for (const std::int64_t segment : segments) sum += chunk_of(segment);
  return sum;
}

TensorType Split::part_of(TensorType whole) const {
  if (*this) whole.shape.at(axis) = scaled(whole.shape.at(axis), period(), part_period());
  return whole;
}

TensorType Split::whole_of(TensorType part) const {
  if (*this) part.shape.at(axis) = scaled(part.shape.at(axis), part_period(), period());
  return part;
}

SplitElements SplitElements::of(const Split& split, const TensorType& type) {
  return {split, TensorType{.shape = {type.shape.begin() + split.axis + 1, type.shape.end()}}.elements(0)};
}

SplitElements::Run SplitElements::from_part(int part, std::int64_t first) const {
  const std::int64_t period = split.part_period() * stride;
  std::int64_t start = first / period * split.period() * stride;
  std::int64_t offset = first % period;
  auto segment = split.segments.begin();
  for (; offset >= split.chunk_of(*segment) * stride; ++segment) {
    offset -= split.chunk_of(*segment) * stride;
    start += *segment * stride;
  }
  const std::int64_t chunk = split.chunk_of(*segment) * stride;
  const std::int64_t real = std::clamp<std::int64_t>((*segment * stride) - (part * chunk), 0, chunk);
  if (offset >= real) return {part, first, -1, chunk - offset};
  return {part, first, start + (part * chunk) + offset, real - offset};
}

SplitElements::Run SplitElements::from_whole(std::int64_t first) const {
  const std::int64_t period = split.period() * stride;
  std::int64_t start = first / period * split.part_period() * stride;
  std::int64_t offset = first % period;
  auto segment = split.segments.begin();
  for (; offset >= *segment * stride; ++segment) {
    offset -= *segment * stride;
    start += split.chunk_of(*segment) * stride;
  }
  const std::int64_t chunk = split.chunk_of(*segment) * stride;
  return from_part(static_cast<int>(offset / chunk), start + (offset % chunk));
}

}  // namespace baton
