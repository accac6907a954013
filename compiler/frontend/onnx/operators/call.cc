#include "compiler/frontend/onnx/operators/call.h"

#include <ATen/EmptyTensor.h>
#include <fmt/format.h>

#include "runtime/base/error/user_error.h"

namespace baton::onnx_frontend {
namespace {

const std::map<std::int64_t, at::ScalarType>& element_types() {
  static const std::map<std::int64_t, at::ScalarType> types = {
      {1, at::kFloat}, {2, at::kByte}, {3, at::kChar},  {5, at::kShort},   {6, at::kInt},
      {7, at::kLong},  {9, at::kBool}, {10, at::kHalf}, {11, at::kDouble}, {16, at::kBFloat16}};
  return types;
}

template <typename T>
std::vector<T> elements_of(const Call& call, std::size_t operand) {
  if (!call.has(operand)) return {};
  const Tensor flat = call[operand].to(c10::CppTypeToScalarType<T>()).contiguous();
  if (call.operands[operand].origin <= Origin::sizes) {
    return {flat.const_data_ptr<T>(), flat.const_data_ptr<T>() + flat.numel()};
  }
  // Asking through the dispatcher lets the tracer refuse a size that depends on the data.
  std::vector<T> elements;
  for (const Tensor& element : flat.view(-1).unbind()) elements.push_back(element.item<T>());
  return elements;
}

template <typename T>
Tensor undispatched(const std::vector<T>& elements) {
  const Tensor table = at::detail::empty_cpu({std::ssize(elements)}, c10::CppTypeToScalarType<T>());
  std::ranges::copy(elements, table.mutable_data_ptr<T>());
  return table;
}

}  // namespace

const Tensor& Call::operator[](std::size_t operand) const {
  TORCH_CHECK(has(operand) && operands[operand].tensor.defined(), op, " needs a tensor as input ", operand);
  return operands[operand].tensor;
}

std::optional<Tensor> Call::optional(std::size_t operand) const {
  return has(operand) ? std::optional((*this)[operand]) : std::nullopt;
}

const Tensors& Call::sequence(std::size_t operand) const {
  TORCH_CHECK(has(operand) && operands[operand].sequence, op, " needs a sequence as input ", operand);
  return *operands[operand].sequence;
}

Tensors Call::tensors() const {
  Tensors all = {(*this)[0]};
  for (std::size_t i = 1; i < operands.size(); ++i) all.push_back((*this)[i]);
  return all;
}

Integers Call::integers_in(std::size_t operand) const { return elements_of<std::int64_t>(*this, operand); }
Reals Call::reals_in(std::size_t operand) const { return elements_of<double>(*this, operand); }

std::int64_t Call::integer_in(std::size_t operand, std::optional<std::int64_t> otherwise) const {
  if (!has(operand) && otherwise) return *otherwise;
  const Integers elements = integers_in(operand);
  TORCH_CHECK(elements.size() == 1, op, " needs one number as input ", operand);
  return elements[0];
}

Integers Call::setting(std::string_view name, std::size_t operand) const {
  return has(operand) ? integers_in(operand) : integers(name);
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return attribute<std::int64_t>(name, otherwise);
}

double Call::real(std::string_view name, double otherwise) const {
  return attribute<double>(name, otherwise);
}

std::string Call::text(std::string_view name, const char* otherwise) const {
  return attribute<std::string>(name, otherwise);
}

Integers Call::integers(std::string_view name, Integers otherwise) const {
  return attribute<Integers>(name, std::move(otherwise));
}

std::int64_t Call::axis(std::int64_t otherwise) const {
  return c10::maybe_wrap_dim(integer("axis", otherwise), (*this)[0].dim());
}

at::ScalarType Call::dtype(std::string_view name, at::ScalarType otherwise) const {
  return has_attribute(name) ? scalar_type_of(integer(name)) : otherwise;
}

at::ScalarType scalar_type_of(std::int64_t code) {
  const auto found = element_types().find(code);
  if (found == element_types().end()) {
    throw UserError(fmt::format("the model uses ONNX's element type {}, which Baton lacks", code),
                    "export it with floats of 16 bits or more, signed integers, uint8 and bool only");
  }
  return found->second;
}

int onnx_type_of(at::ScalarType type) {
  const auto found = std::ranges::find_if(element_types(), [&](auto entry) { return entry.second == type; });
  TORCH_CHECK(found != element_types().end(), "ONNX has no element type ", type);
  return static_cast<int>(found->first);
}

Tensor table_of(const Integers& elements) { return undispatched(elements); }

Tensor table_of(const Reals& elements, at::ScalarType dtype) {
  if (dtype == at::kFloat) return undispatched(std::vector<float>(elements.begin(), elements.end()));
  return undispatched(elements).to(dtype);
}

}  // namespace baton::onnx_frontend
