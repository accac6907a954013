#pragma once

#include <c10/core/ScalarType.h>

#include <string>

// Edits to the JSON files of a model's folder. They leave all other text as it is.
namespace baton {

/// `type`, if that holds every value of the floating type `needed`, and else `needed`.
c10::ScalarType type_to_hold(c10::ScalarType type, c10::ScalarType needed);

/// Makes config.json's `dtype` hold `needed`, so that from_pretrained does not round the weights.
/// With `adds`, a file that names no type gets one.
std::string with_dtype_to_hold(const std::string& config, c10::ScalarType needed, bool adds);

/// Empties the fields in which transformers notes where on a machine it found a file.
std::string without_absolute_paths(const std::string& config);

}  // namespace baton
