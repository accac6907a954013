#include "compiler/tracer/tensor_table.h"

#include "compiler/frontend/meta_tensor.h"
#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/constants.h"

namespace baton::tracing {
namespace {

bool same_geometry(const at::Tensor& left, const at::Tensor& right) {
  return left.dtype() == right.dtype() && left.storage_offset() == right.storage_offset() &&
         left.sizes() == right.sizes() && left.strides() == right.strides() &&
         left.is_conj() == right.is_conj();
}

/// ATen's composite operators avoid paths that read contents for tensors with this mark.
void mark_as_subclass(const at::Tensor& tensor, bool mark) {
  tensor.unsafeGetTensorImpl()->set_python_dispatch(mark);
}

}  // namespace

bool is_single_integer(const at::Tensor& tensor) {
  return tensor.defined() && tensor.numel() == 1 &&
         c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
}

Argument to_argument(const at::Scalar& number) {
  if (number.isBoolean()) return ir::flag(number.toBool());
  return number.isIntegral(false) ? ir::integer(number.toLong()) : ir::real(number.toDouble());
}

TensorTable::~TensorTable() {
  for (const Alias& alias : aliases_) mark_as_subclass(alias.tensor, false);
}

TensorTable::Alias& TensorTable::add_alias(const at::Tensor& tensor, Memory& memory) {
  Alias& alias = aliases_.emplace_back(Alias{.tensor = tensor,
                                             .type = ir::type_like(cursor_.builder.getContext(), tensor),
                                             .memory = &memory,
                                             .version = memory.version});
  memory.storage = tensor.storage();
  memory.aliases.push_back(&alias);
  alias_of_[tensor.unsafeGetTensorImpl()] = &alias;
  mark_as_subclass(tensor, true);
  return alias;
}

void TensorTable::add_weight(const ModelWeight& weight) {
  Memory& memory = memories_[weight.value.storage().unsafeGetStorageImpl()];
  memory.weight = &weight;
  add_alias(weight.value, memory);
}

void TensorTable::add(const at::Tensor& tensor, mlir::Value value, bool known) {
  Memory& memory = memories_[tensor.storage().unsafeGetStorageImpl()];
  memory.known = known;
  add_alias(tensor, memory).value = value;
}

void TensorTable::add_view(const at::Tensor& tensor, const Form& view, mlir::Value value) {
  Alias& parent = find(view.operands.front());
  Alias& alias = add_alias(tensor, *parent.memory);
  alias.parent = &parent;
  alias.view = view;
  alias.value = value;
}

void TensorTable::rebind(const at::Tensor& tensor, mlir::Value value) { find(tensor).value = value; }

TensorTable::Alias& TensorTable::find(const at::Tensor& tensor) {
  if (const auto found = alias_of_.find(tensor.unsafeGetTensorImpl()); found != alias_of_.end()) {
    return *found->second;
  }
  ir::type_like(cursor_.builder.getContext(), tensor);
  if (tensor.is_meta()) {
    throw Untraceable(
        "it uses a tensor from the meta device that is neither a parameter nor a buffer, and so has no "
        "values",
        "register that tensor as a buffer, or export the model with torch.export");
  }
  const auto [entry, is_new] = memories_.try_emplace(tensor.storage().unsafeGetStorageImpl());
  Memory& memory = entry->second;
  if (is_new) memory.known = memory.lasting = true;
  // Autograd makes shallow copies without the dispatcher.
  for (Alias* alias : memory.aliases) {
    if (same_geometry(alias->tensor, tensor)) return *alias;
  }
  if (!memory.known) {
    throw Untraceable("it uses a view that was made without an operator", "call .clone() on that tensor");
  }
  return add_alias(tensor, memory);
}

bool TensorTable::is_known(const at::Tensor& tensor) { return find(tensor).memory->known; }

mlir::Value TensorTable::snapshot(const at::Tensor& tensor) {
  const TensorType& type = ir::type_like(cursor_.builder.getContext(), tensor).getTensor();
  // Unlike a constant, `full` can take sizes and values that depend on the samples.
  if (tensor.numel() == 1 && !tensor.is_complex()) {
    return ir::build_full(cursor_.builder, cursor_.location, type, to_argument(tensor.item()));
  }
  if (!tensor.any().item<bool>())
    return ir::build_full(cursor_.builder, cursor_.location, type, ir::integer(0));
  return ir::build_constant(cursor_.builder, cursor_.location, tensor);
}

mlir::Value TensorTable::value_of(const at::Tensor& tensor) {
  Alias& alias = find(tensor);
  return alias.memory->known && is_single_integer(tensor) ? snapshot(tensor) : value_of(alias);
}

mlir::Value TensorTable::value_of(Alias& alias) {
  if (alias.parent == nullptr) {
    if (alias.value) return alias.value;
    if (alias.memory->weight == nullptr) return alias.value = snapshot(alias.tensor);
    return alias.value =
               cursor_.builder.create<ir::ReadOp>(cursor_.location, alias.type, alias.memory->weight->name);
  }
  if (!alias.value || alias.version != alias.memory->version) {
    alias.version = alias.memory->version;
    alias.value = value_of(*alias.parent);
    if (!alias.view.callee.empty()) {
      alias.value = ir::build_call(cursor_.builder, cursor_.location, alias.view.callee, alias.view.arguments,
                                   alias.value, alias.type)
                        .getResult(0);
    }
  }
  return alias.value;
}

mlir::Value TensorTable::owner_value(const at::Tensor& tensor) {
  Alias* alias = &find(tensor);
  while (alias->parent != nullptr) alias = alias->parent;
  return value_of(*alias);
}

void TensorTable::write(const at::Tensor& target, const at::Tensor& source, mlir::Value value) {
  Alias* alias = &find(target);
  Memory& memory = *alias->memory;
  if (memory.weight != nullptr && memory.weight->role != WeightRole::buffer) {
    throw Untraceable(fmt::format("it changes the parameter {} during the forward pass", memory.weight->name),
                      "compute a new tensor from the parameter instead; one that only forward updates needs "
                      "requires_grad_(False), and a torch.export file");
  }
  if (memory.lasting) {
    throw Untraceable("it changes a tensor that lasts from step to step but is not in the state_dict",
                      "register it as a persistent buffer, or change a clone of it");
  }
  std::vector<std::pair<Alias*, mlir::Value>> written = {{alias, value}};
  for (; alias->parent != nullptr; alias = alias->parent) {
    value = write_through(cursor_.builder, cursor_.location, alias->view, value_of(*alias->parent), value);
    written.emplace_back(alias->parent, value);
  }
  ++memory.version;
  for (const auto& [each, contents] : written) {
    each->value = contents;
    each->version = memory.version;
  }
  if (memory.weight != nullptr) {
    if (memory.last_write) memory.last_write.erase();
    memory.last_write = cursor_.builder.create<ir::WriteOp>(cursor_.location, value, memory.weight->name);
  } else if (memory.known && is_known(source)) {
    target.copy_(source);
  } else if (memory.known) {
    memory.known = false;
    move_to_meta(target);
  }
}

}  // namespace baton::tracing
