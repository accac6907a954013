#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/data/dataset.h"
#include "runtime/program/program.h"

namespace baton {

/// The types of the data's arrays, and of those that `inputs` declares as `NAME=TYPE[DIMS]`. There, a word is
/// a length.
std::map<std::string, TensorType> array_types(const std::optional<Dataset>& data,
                                              const std::vector<std::string>& inputs,
                                              std::optional<std::int64_t> max_length);

/// The first `samples` samples of the data, or all if it has fewer. Without data, seeded random samples.
std::map<std::string, at::Tensor> sample_batch(const std::optional<Dataset>& data,
                                               const std::map<std::string, TensorType>& types,
                                               const Program& program, std::int64_t samples,
                                               std::uint64_t seed);

}  // namespace baton
