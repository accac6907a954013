#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/function.h"

namespace baton::ir {

inline Argument operand(int number) { return {.kind = Argument::Kind::value, .value = number}; }
inline Argument flag(bool value) { return {.kind = Argument::Kind::boolean, .boolean = value}; }
inline Argument integer(Size size) { return {.kind = Argument::Kind::integer, .integer = size}; }
inline Argument integer(std::int64_t value) { return integer(Size{.fixed = value}); }
inline Argument real(double value) { return {.kind = Argument::Kind::real, .real = value}; }
inline Argument element_type(DType dtype) { return {.kind = Argument::Kind::dtype, .dtype = dtype}; }
Argument sizes(const std::vector<Size>& shape);

bool depends_on_samples(const Argument& argument);
/// Whether none of its integers varies, with the samples or otherwise.
bool is_fixed(const Argument& argument);
/// Those that vary.
std::vector<Size> sizes_in(const std::vector<Argument>& arguments);

/// The IR leaves out the `aten::` of an operator's name, and writes other namespaces in full.
std::string qualified_name(std::string_view callee);
std::string callee_of(const c10::FunctionSchema& schema);
std::optional<c10::OperatorHandle> find_operator(std::string_view callee);
/// For an operator that is known to exist.
const c10::FunctionSchema& schema_of(std::string_view callee);

/// Throws std::invalid_argument for a value that the IR cannot hold.
/// `number_of` gives the operand for each tensor that is not a wrapped number.
Argument to_argument(const c10::IValue& value, const c10::Argument& declared,
                     const std::function<int(const at::Tensor&)>& number_of);

void append_defaults(const c10::FunctionSchema& schema, std::vector<Argument>& arguments);
/// How many arguments are left once the trailing ones that equal their defaults are dropped.
std::size_t count_without_defaults(const c10::FunctionSchema& schema, std::span<const Argument> arguments);

/// Whether `argument` is something that `declared` can take.
bool fits(const Argument& argument, const c10::Argument& declared);

}  // namespace baton::ir
