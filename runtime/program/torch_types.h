#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

#include "runtime/program/types.h"

namespace baton {

c10::ScalarType to_torch(DType dtype);
/// Nothing for the types that Baton does not train with, such as quantized ones.
std::optional<DType> from_torch(c10::ScalarType type);

}  // namespace baton
