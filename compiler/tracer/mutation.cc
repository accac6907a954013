// How a recording follows the calls that change their operands.

#include <ATen/ExpandUtils.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/constants.h"
#include "compiler/tracer/recording.h"

namespace baton::tracing {

using at::Tensor;

void Recording::assign(const Tensor& target, const Tensor& source, mlir::Value value) {
  if (!is_tracked_by_autograd(target) && carries_gradient(table_.owner_value(target))) {
    throw Untraceable(
        "it changes a tensor in place where autograd does not see it, under no_grad or through detach",
        "compute a new tensor: x + (y - x).detach() has the value of y and the gradient of x");
  }
  TORCH_CHECK(at::is_expandable_to(source.sizes(), target.sizes()), "a tensor of the shape ", source.sizes(),
              " cannot be written into one of the shape ", target.sizes());
  const ir::ValueType wanted = ir::type_like(cursor_.builder.getContext(), target);
  value = ir::build_convert(cursor_.builder, cursor_.location, value, wanted.getTensor().dtype);
  if (value.getType() != wanted) {
    value = ir::build_call(cursor_.builder, cursor_.location, "expand",
                           {ir::operand(0), ir::sizes(wanted.getTensor().shape)}, value, wanted)
                .getResult(0);
  }
  table_.write(target, source, value);
}

void Recording::replace_memory(const Tensor& target, const Tensor& source) {
  const mlir::Value value = table_.value_of(source);
  c10::TensorImpl& tensor = *target.unsafeGetTensorImpl();
  tensor.set_storage_keep_dtype(source.storage());
  tensor.set_sizes_and_strides(source.sizes(), source.strides(), source.storage_offset());
  table_.add_view(target, {.operands = {source}}, value);
}

Stack Recording::change_view(const Call& call) {
  const Tensor self = call.arguments[0].toTensor();
  if (call.family() == "resize_" && self.numel() == 0) {
    replace_memory(self, record(Call::of("zeros", {call["size"], self.scalar_type()}))[0].toTensor());
    return {self};
  }
  const Call viewing =
      call.family() == "resize_" ? Call::of("view", {self, call["size"]}) : functional_form(call);
  if (viewing.schema().returns()[0].alias_info() == nullptr) {
    throw Untraceable(fmt::format("the operator {} changes a tensor's memory", call.family()),
                      "make a new tensor instead");
  }
  replace_memory(self, view(viewing)[0].toTensor());
  return {self};
}

Stack Recording::mutate(const Call& call) {
  if (call.op.hasTag(at::Tag::inplace_view)) return change_view(call);
  Stack targets;
  for (const auto& [value, declared] : llvm::zip(call.arguments, call.schema().arguments())) {
    if (declared.alias_info() != nullptr && declared.alias_info()->isWrite()) targets.push_back(value);
  }
  if (call.family() == "copy_" || (call.family() == "fill_" && call["value"].isTensor())) {
    Tensor source = call.arguments[1].toTensor();
    if (is_wrapped_number(source)) source = source.clone();
    assign(targets[0].toTensor(), source, use(source));
    return targets;
  }
  const std::vector<Tensor> written = tensors_in(targets);
  const std::vector<Tensor> results = tensors_in(record(functional_form(call)));
  if (written.size() != results.size()) {
    throw Untraceable(fmt::format("the operator {} changes some of its operands", call.family()),
                      "use an operator that returns a new tensor");
  }
  for (const auto& [target, result] : llvm::zip(written, results)) {
    if (target.numel() == 0 && target.dtype() == result.dtype()) {
      replace_memory(target, result);
    } else {
      assign(target, result, table_.value_of(result));
    }
  }
  targets.resize(call.schema().returns().size());
  return targets;
}

}  // namespace baton::tracing
