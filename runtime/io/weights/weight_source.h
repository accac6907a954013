#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// Fills the flat tensor `into`, of any type and on any device, with a weight's elements from `first` on.
using WeightSource = std::function<void(int weight, std::int64_t first, const at::Tensor& into)>;

/// For weights that are in memory.
WeightSource source_of_tensors(std::function<at::Tensor(int weight)> contents);

/// Gives one part of each split weight, and the others whole; a quantized one is packed. Both arguments must
/// outlive it.
WeightSource source_of_part(const WeightSource& whole, const std::vector<Weight>& weights, int part);

/// `piece` is flat and holds the elements of a part from `first` on. Calls `visit` with each run of them that
/// is consecutive in the whole weight, and where it starts there. Padding is left out.
void for_each_run(const Weight& weight, int part, std::int64_t first, const at::Tensor& piece,
                  const std::function<void(std::int64_t first, const at::Tensor& run)>& visit);

/// The caller's own.
at::Tensor load_weight(const WeightSource& source, int weight, const TensorType& type,
                       c10::Device device = c10::kCPU);

/// Hands `visit` the weight piece by piece, in order.
void stream_weight(const WeightSource& source, int weight, std::int64_t elements, c10::ScalarType dtype,
                   const std::function<void(std::int64_t first, const at::Tensor& piece)>& visit);

/// The XXH3-64 of the weight's bytes in `type`.
std::uint64_t fingerprint_of(const WeightSource& source, int weight, const TensorType& type);

}  // namespace baton
