#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/io/weights/quantized_tensor.h"
#include "runtime/io/weights/weight_files.h"

namespace baton {

/// A weight as files hold it: one tensor, or several of one shape that lie end to end in it.
struct StoredWeight {
  std::vector<std::pair<std::string, MappedTensor>> pieces;
  std::vector<std::int64_t> sizes;
  /// Empty, or one for each piece. The pieces then have only a type and a shape.
  std::vector<std::shared_ptr<const QuantizedTensor>> quantized;

  Quantization quantization() const {
    return quantized.empty() ? Quantization() : quantized[0]->quantization;
  }
  c10::ScalarType dtype() const { return pieces.front().second.dtype; }
  std::int64_t elements() const { return std::ssize(pieces) * pieces.front().second.elements(); }
  /// As those of MappedTensor.
  void read(std::int64_t first, const at::Tensor& into) const;
  at::Tensor read(std::int64_t first, std::int64_t count) const;
  /// `held` is its own quantization, or one with smaller groups.
  void read_packed(const Quantization& held, std::int64_t first, const at::Tensor& into) const;
};

/// Each tensor under its own name or its new one. Layers of experts are also there as transformers has them
/// in memory: with the experts' matrices joined, and under the names that it gives them when it loads them.
std::map<std::string, StoredWeight> stored_weights(const WeightFiles& files, const NewNames& new_names);

}  // namespace baton
