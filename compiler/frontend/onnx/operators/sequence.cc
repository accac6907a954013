// Sequences of tensors and optional values. Both exist only while the graph is traced.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

/// `last` is the highest position that the operator allows.
std::int64_t position_in(const Call& c, std::size_t operand, std::int64_t last) {
  const std::int64_t given = c.integer_in(operand, last);
  const std::int64_t position = given < 0 ? given + std::ssize(c.sequence(0)) : given;
  TORCH_CHECK(position >= 0 && position <= last, c.op, " is given position ", given, " in a sequence of ",
              c.sequence(0).size());
  return position;
}

Values insert(const Call& c) {
  Tensors items = c.sequence(0);
  items.insert(items.begin() + position_in(c, 2, std::ssize(items)), c[1]);
  return {Value(items)};
}

Values erase(const Call& c) {
  Tensors items = c.sequence(0);
  items.erase(items.begin() + position_in(c, 1, std::ssize(items) - 1));
  return {Value(items)};
}

Values split_to_sequence(const Call& c) {
  const std::int64_t axis = c.axis(0);
  if (!c.has(1)) return {Value(c.flag("keepdims", true) ? c[0].split(1, axis) : c[0].unbind(axis))};
  return {Value(c[1].dim() == 0 ? c[0].split(c.integer_in(1), axis)
                                : c[0].split_with_sizes(c.integers_in(1), axis))};
}

Tensor concat_from_sequence(const Call& c) {
  const std::int64_t axis = c.integer("axis");
  return c.flag("new_axis") ? at::stack(c.sequence(0), axis) : at::cat(c.sequence(0), axis);
}

Values optional_element(const Call& c) {
  TORCH_CHECK(c.has(0), "OptionalGetElement is given nothing");
  return c.operands;
}

}  // namespace

Handlers sequence_handlers() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", [](const Call& c) { return c.has(0) ? c.operands : Values(1); }},
      {"OptionalGetElement", optional_element},
      {"OptionalHasElement", [](const Call& c) { return at::full({}, c.has(0), at::kBool); }},
      {"SequenceAt",
       [](const Call& c) { return c.sequence(0)[position_in(c, 1, std::ssize(c.sequence(0)) - 1)]; }},
      {"SequenceConstruct", [](const Call& c) { return Values{Value(c.tensors())}; }},
      {"SequenceEmpty", [](const Call&) { return Values{Value(Tensors{})}; }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", [](const Call& c) { return at::full({}, std::ssize(c.sequence(0)), at::kLong); }},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace baton::onnx_frontend
