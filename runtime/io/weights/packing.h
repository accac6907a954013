#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/io/weights/weight_source.h"

// A WeightSource that is asked for bytes of a quantized weight gives those of its packed form.
namespace baton {

/// Consecutive groups of a quantized weight, with a byte for each code.
struct Groups {
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;
};

inline bool asks_for_packed(const Weight& weight, const at::Tensor& into) {
  return weight.quantization && into.scalar_type() == at::kByte;
}

/// Fills `into` with the packed bytes from `first` on. `groups(first, count)` counts groups.
void pack(const Quantization& quantization, const std::function<Groups(std::int64_t, std::int64_t)>& groups,
          std::int64_t first, const at::Tensor& into);

/// Flat, and in the decoded type.
at::Tensor decode(const Quantization& quantization, const Groups& groups);

/// Whether Baton can put a plain weight into that format.
inline bool can_quantize(QuantizedFormat format) {
  return format == QuantizedFormat::nf4 || format == QuantizedFormat::int8;
}

/// The groups that the weight's elements round to. NF4 has a scale for every 64 of them, and int8 one for
/// each row. Throws a UserError for another format.
Groups quantize(const Weight& weight, const std::function<void(std::int64_t, const at::Tensor&)>& read,
                std::int64_t first, std::int64_t count);

/// Answers requests for packed bytes from the elements that `plain` gives. `weights` must outlive it.
WeightSource quantizing(WeightSource plain, const std::vector<Weight>& weights);

}  // namespace baton
