#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "runtime/base/file/mapped_tensor.h"
#include "runtime/io/weights/packing.h"

namespace baton {

/// Calls `visit(piece, start, part)` for each part of `into` that lies in one piece of `each` elements.
void for_each_part(std::int64_t each, std::int64_t first, const at::Tensor& into, const auto& visit) {
  for (std::int64_t done = 0; done < into.numel();) {
    const std::int64_t start = (first + done) % each;
    const std::int64_t count = std::min(each - start, into.numel() - done);
    visit((first + done) / each, start, into.narrow(0, done, count));
    done += count;
  }
}

/// A tensor that files hold as codes and scales.
struct QuantizedTensor {
  /// As those of MappedTensor, for the elements that it decodes to.
  void read(std::int64_t first, const at::Tensor& into) const;
  /// `size` divides its own groups.
  Groups groups(std::int64_t size, std::int64_t first, std::int64_t count) const;

  Quantization quantization;
  /// Of the tensor that it decodes to.
  std::vector<std::int64_t> sizes;
  /// All the files' tensors that it is made of.
  std::vector<std::string> names;
  /// As bytes, in the order of the packed form.
  MappedTensor codes;
  /// The codes are a stack of such matrices, with a scale for each block of one.
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t block_rows = 1;
  std::int64_t block_columns = 1;
  /// Gives `count` of them from `first` on, in float32.
  std::function<at::Tensor(std::int64_t first, std::int64_t count)> scales;
};

}  // namespace baton
