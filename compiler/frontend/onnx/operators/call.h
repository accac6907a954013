#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace baton::onnx_frontend {

using at::Tensor;
using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

using Attribute = std::variant<std::int64_t, double, std::string, Tensor, Integers, Reals, Texts>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// What a value depends on. Only the first two kinds have contents under the tracer.
enum class Origin : std::uint8_t { constants, sizes, weight, data };

/// A tensor, a sequence of tensors, or nothing.
struct Value {
  Value() = default;
  Value(Tensor tensor, Origin origin = Origin::constants) : tensor(std::move(tensor)), origin(origin) {}
  explicit Value(Tensors sequence) : sequence(std::move(sequence)) {}

  bool exists() const { return tensor.defined() || sequence.has_value(); }

  Tensor tensor;
  std::optional<Tensors> sequence;
  Origin origin = Origin::constants;
};
using Values = std::vector<Value>;

/// The operands and attributes of one node, as its handler sees them.
struct Call {
  std::string_view op;
  int opset;
  const Attributes& attributes;
  Values operands;
  /// For each result, whether anything reads it.
  std::vector<bool> wanted;

  bool has(std::size_t operand) const { return operand < operands.size() && operands[operand].exists(); }
  bool wants(std::size_t result) const { return result < wanted.size() && wanted[result]; }
  /// The same in every run, so that its elements may become arguments of an ATen call.
  bool is_constant(std::size_t operand) const { return operands.at(operand).origin == Origin::constants; }
  bool is_weight(std::size_t operand) const { return operands.at(operand).origin == Origin::weight; }

  const Tensor& operator[](std::size_t operand) const;
  std::optional<Tensor> optional(std::size_t operand) const;
  const Tensors& sequence(std::size_t operand) const;
  Tensors tensors() const;

  /// The elements of an operand. Empty if it is absent.
  Integers integers_in(std::size_t operand) const;
  Reals reals_in(std::size_t operand) const;
  std::int64_t integer_in(std::size_t operand, std::optional<std::int64_t> otherwise = {}) const;
  /// A list that older opsets hold in an attribute, and newer ones in an operand.
  Integers setting(std::string_view name, std::size_t operand) const;

  bool has_attribute(std::string_view name) const { return attributes.contains(name); }
  /// Without `otherwise` the attribute is required.
  template <typename T>
  T attribute(std::string_view name, std::optional<T> otherwise = {}) const {
    const auto found = attributes.find(name);
    if (found == attributes.end() && otherwise) return *otherwise;
    TORCH_CHECK(found != attributes.end() && std::holds_alternative<T>(found->second), op,
                " lacks a valid attribute ", name);
    return std::get<T>(found->second);
  }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, const char* otherwise) const;
  Integers integers(std::string_view name, Integers otherwise = {}) const;
  /// The attribute `axis`, counted from the front of the first operand.
  std::int64_t axis(std::int64_t otherwise) const;
  /// The element type that an attribute names.
  at::ScalarType dtype(std::string_view name, at::ScalarType otherwise) const;
};

/// The element type that has this number in ONNX. Throws a UserError for one that ATen cannot compute with.
at::ScalarType scalar_type_of(std::int64_t code);
int onnx_type_of(at::ScalarType type);

/// Tables that a handler has worked out. They are made without the dispatcher, so the tracer sees constants.
Tensor table_of(const Integers& elements);
Tensor table_of(const Reals& elements, at::ScalarType dtype);

}  // namespace baton::onnx_frontend
