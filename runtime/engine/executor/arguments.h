#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/program/function.h"

namespace baton {

/// An argument in the form that an operator's parameter `declared` takes. `value` gives the function's
/// values by their numbers.
c10::IValue to_ivalue(const Argument& argument, const c10::Argument& declared, const Extent& extent,
                      c10::Device device, const std::function<at::Tensor(int)>& value);

}  // namespace baton
