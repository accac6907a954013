#pragma once

#include <ATen/core/ivalue.h>

#include <string_view>
#include <vector>

namespace baton::exported {

/// A Python function of integers, floats and booleans, with which a graph computes sizes.
using Arithmetic = c10::IValue (*)(const std::vector<c10::IValue>&);

/// Null unless `target` is such a function, as `_operator.floordiv` is.
Arithmetic find_arithmetic(std::string_view target);

/// Empty for one that gives no fraction.
std::string_view aten_name_of(Arithmetic function);

}  // namespace baton::exported
