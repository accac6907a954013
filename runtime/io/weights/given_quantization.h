#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/io/weights/given_weights.h"

namespace baton {

/// How the files of `--init-from` hold those of `weights` that they hold quantized, by name.
std::map<std::string, Quantization> stored_quantizations(const std::vector<std::string>& paths,
                                                         const std::vector<Weight>& weights);

/// Throws a UserError if the weight is trained.
void refuse_training_quantized(const Weight& weight, QuantizedFormat format);

/// Throws a UserError unless a program that was compiled for these weights can pack them as they are given.
void check_quantization(const GivenWeights& given, bool trains, bool writes_model_folder);

}  // namespace baton
