#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace baton {

/// A dense tensor in a mapped file, at any alignment.
struct MappedTensor {
  std::shared_ptr<const char> start;
  c10::ScalarType dtype = at::kFloat;
  std::vector<std::int64_t> sizes;

  std::int64_t elements() const;
  /// Fills the flat tensor `into`, of any type and on any device, with the elements from `first` on. The
  /// file's pages are given back, so reading a whole model takes no memory.
  void read(std::int64_t first, const at::Tensor& into) const;
  at::Tensor read(std::int64_t first, std::int64_t count) const;
};

/// The bytes of a dense array. Nothing if a size is negative or they are beyond counting.
std::optional<std::int64_t> bytes_of(const std::vector<std::int64_t>& sizes, c10::ScalarType type);

/// Cuts `elements` into ranges that are small beside a large weight.
void for_each_piece(std::int64_t elements,
                    const std::function<void(std::int64_t first, std::int64_t count)>& visit);

}  // namespace baton
