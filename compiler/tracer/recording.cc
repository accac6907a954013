#include "compiler/tracer/recording.h"

#include <ATen/InferSize.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/tracer/shapes.h"
#include "runtime/program/torch_types.h"

namespace baton::tracing {
namespace {

using at::Tensor;

thread_local Recording* current_recording = nullptr;

constexpr std::int64_t kLargestLiteral = 1 << 22;

/// While it lives, ATen computes instead of being recorded.
class Unrecorded {
  c10::impl::ExcludeDispatchKeyGuard keys_{c10::DispatchKeySet(
      {c10::DispatchKey::Fake, c10::DispatchKey::PreDispatch, c10::DispatchKey::AutocastCPU})};
  at::AutoDispatchBelowADInplaceOrView no_autograd_;
};

bool only_decomposes(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd);
}

void record_call(const c10::OperatorHandle& op, Stack* stack) {
  if (only_decomposes(op)) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
    return;
  }
  const Unrecorded unrecorded;
  std::ranges::move(Recording::current().record(Call::pop(op, *stack)), std::back_inserter(*stack));
}

void refuse_if_decided_by_data(const Call& call) {
  if (call.op.hasTag(at::Tag::data_dependent_output)) {
    throw Untraceable(
        "it branches on the data, or reads a number from a tensor that depends on the data or the weights",
        "keep the value a tensor: compute both sides and choose with torch.where");
  }
  // Indexing with masks has been turned into `nonzero`.
  if (call.op.hasTag(at::Tag::dynamic_output_shape) && call.family() != "index") {
    throw Untraceable(
        fmt::format("the shape of the result of {} depends on the data", call.family()),
        "keep the shape fixed, or select with a mask that follows from the batch, as in x[mask]");
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(_, Fake, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<record_call>());
}

Recording::Recording(mlir::MLIRContext* context, mlir::Block& block, bool lengths_vary)
    : cursor_{mlir::OpBuilder(context), ir::to_location(context, {})},
      lengths_vary_(lengths_vary),
      outer_(std::exchange(current_recording, this)),
      interception_([this](const RandomRequest& request) { return draw(request); },
                    [](Call& call) { return replace(portable_replacements(), call); },
                    [this](const Call& call) { return stays_float32(call); }) {
  // With it, recurrent layers become operators that only CPUs have.
  at::globalContext().setUserEnabledMkldnn(false);
  cursor_.builder.setInsertionPointToEnd(&block);
}

Recording::~Recording() {
  at::globalContext().setUserEnabledMkldnn(had_mkldnn_);
  current_recording = outer_;
}

bool Recording::is_active() { return current_recording != nullptr; }

Recording& Recording::current() { return *current_recording; }

void Recording::add_weight(const ModelWeight& weight) {
  table_.add_weight(weight);
  if (weight.role == WeightRole::trained) trained_.insert(weight.name);
  if (weight.role != WeightRole::trained && weight.role != WeightRole::frozen) return;
  widths_.add_parameter(weight.name);
  parameters_.insert(weight.name);
}

Tensor Recording::stand_in(mlir::Value value) {
  const TensorType& type = ir::type_of(value);
  Tensor tensor = meta_tensor(type.sizes(0), to_torch(type.dtype));
  table_.add(tensor, value, false);
  return tensor;
}

Tensor Recording::input(const std::string& array, const TensorType& type) {
  const auto value_type = ir::ValueType::get(cursor_.builder.getContext(), type);
  return stand_in(cursor_.builder.create<ir::InputOp>(cursor_.location, value_type, array));
}

bool Recording::carries_gradient(mlir::Value value) {
  if (trained_.empty() || !is_floating(ir::type_of(value).dtype) || ir::made_by(value, "detach"))
    return false;
  if (auto read = value.getDefiningOp<ir::ReadOp>()) return trained_.contains(read.getWeight());
  if (const auto found = carries_gradient_.find(value); found != carries_gradient_.end())
    return found->second;
  auto call = value.getDefiningOp<ir::OperatorCall>();
  const bool carries =
      call && llvm::any_of(call.getOperands(), [&](mlir::Value each) { return carries_gradient(each); });
  return carries_gradient_[value] = carries;
}

bool Recording::stays_float32(const Call& call) {
  const Unrecorded unrecorded;
  const bool wide = std::ranges::all_of(call.tensors(), [&](const Tensor& operand) {
    return table_.is_known(operand) || widths_.is_meant_float32(table_.value_of(operand));
  });
  if (wide) float32_places_.insert(ir::describe(place_));
  return wide;
}

bool Recording::can_afford_contents(std::int64_t elements) {
  // Nothing that decides a shape is large. A trace keeps what it knows, so a mask in each layer adds up.
  constexpr std::int64_t kAlways = 1 << 16;
  constexpr std::int64_t kLargest = 1 << 22;
  constexpr std::int64_t kAllTogether = 1 << 24;
  if (elements <= kAlways) return true;
  return elements <= kLargest && (large_known_elements_ += elements) <= kAllTogether;
}

mlir::Value Recording::use(const Tensor& tensor) {
  const Unrecorded unrecorded;
  const mlir::Value value = table_.value_of(tensor);
  if (!carries_gradient(value) || is_tracked_by_autograd(tensor)) return value;
  return ir::build_call(cursor_.builder, cursor_.location, "detach", {ir::operand(0)}, value, value.getType())
      .getResult(0);
}

void Recording::identify(const Tensor& tensor, const Tensor& equal) { table_.rebind(tensor, use(equal)); }

void Recording::enter(const Place& place) {
  if (place.line == place_.line && place.module == place_.module && place.file == place_.file) return;
  place_ = place;
  cursor_.location = ir::to_location(cursor_.builder.getContext(), place);
}

void Recording::cut() { cursor_.builder.create<ir::CutOp>(cursor_.location); }

Tensor Recording::draw(const RandomRequest& request) {
  const mlir::Type type =
      ir::type_like(cursor_.builder.getContext(), meta_tensor(request.sizes, request.dtype));
  const mlir::Value like = request.like.defined() ? use(request.like) : nullptr;
  return stand_in(cursor_.builder.create<ir::RandomOp>(cursor_.location, type, request.distribution,
                                                       streams_++, llvm::APFloat(request.probability),
                                                       nullptr, like));
}

std::vector<mlir::Value> Recording::build(const Form& form, const std::vector<Tensor>& results) {
  std::vector<mlir::Value> operands;
  operands.reserve(form.operands.size());
  for (const Tensor& operand : form.operands) operands.push_back(use(operand));
  if (form.callee.empty()) return operands;
  std::vector<mlir::Type> types;
  types.reserve(results.size());
  for (const Tensor& result : results) {
    types.push_back(result.defined() ? mlir::Type(ir::type_like(cursor_.builder.getContext(), result))
                                     : cursor_.builder.getNoneType());
  }
  ir::OperatorCall op =
      ir::build_call(cursor_.builder, cursor_.location, form.callee, form.arguments, operands, types);
  return {op->result_begin(), op->result_end()};
}

Stack Recording::record(Call call) {
  // A file that was exported on a GPU names it.
  for (c10::IValue& argument : call.arguments) {
    if (argument.isDevice()) argument = c10::Device(at::kCPU);
  }
  if (call.has("pin_memory")) call["pin_memory"] = c10::IValue();
  if (call.op.hasTag(at::Tag::nondeterministic_seeded)) {
    throw Untraceable(
        fmt::format("the random operator {} cannot give the same numbers on every layout", call.family()),
        "derive the random numbers from torch.rand or torch.randn");
  }
  if (call.schema().is_mutable()) return mutate(call);
  // Assertions and the like.
  if (call.schema().returns().empty()) return {};
  if (call.schema().returns()[0].alias_info() != nullptr) return view(call);
  if (const std::optional<at::Scalar> number = fill_of(call)) return fill(call, *number);
  return compute(call);
}

Stack Recording::compute(const Call& call) {
  bool known = std::ranges::all_of(call.tensors(), [&](const Tensor& each) { return table_.is_known(each); });
  if (!known && call.family() == "nonzero") return select(call.tensor("self"));
  if (!known) refuse_if_decided_by_data(call);
  const c10::TypePtr returned = call.schema().returns()[0].type();
  if (returned->kind() != c10::TypeKind::TensorType && *returned != *c10::ListType::ofTensors())
    return call.run();
  known = known && can_afford_contents(count_results(call).value_or(0));

  // A kernel may hand back an operand's memory where its schema promises new memory.
  const auto own = [&](const Tensor& result) {
    const auto shares = [&](const Tensor& operand) { return result.is_alias_of(operand); };
    return std::ranges::any_of(call.tensors(), shares) ? result.clone() : result;
  };
  Stack stack = known ? with_tensors(call.run(), own) : infer_results(call);
  const std::vector<Tensor> results = tensors_in(stack);
  if (results.empty()) return stack;
  const bool folded = known && std::ranges::all_of(results, is_single_integer);
  const std::vector<mlir::Value> values =
      folded ? std::vector<mlir::Value>(results.size()) : build(form_of(call, results), results);
  for (const auto& [result, value] : llvm::zip(results, values)) {
    if (result.defined()) table_.add(result, value, known);
  }
  return stack;
}

Stack Recording::select(const Tensor& mask) {
  const mlir::Value value = table_.value_of(mask);
  const auto reads_parameter = [&](mlir::Operation* op) {
    return mlir::isa<ir::ReadOp>(op) && parameters_.contains(mlir::cast<ir::ReadOp>(op).getWeight());
  };
  if (llvm::any_of(ir::sources_of(value), reads_parameter)) {
    throw Untraceable(
        "it selects with a mask that depends on the weights, so the shape of the result depends on the data",
        "keep the shape fixed: multiply by the mask, or use torch.where or ignore_index; export routed "
        "experts with experts_implementation=\"grouped_mm\", as docs/experts.md shows");
  }
  const TensorType type = TensorType::fixed(DType::i64, {selections.count_of(value), mask.dim()});
  return {stand_in(cursor_.builder.create<ir::SelectOp>(
      cursor_.location, ir::ValueType::get(value.getContext(), type), value))};
}

Stack Recording::fill(const Call& call, const at::Scalar& number) {
  Tensor result = infer_results(call)[0].toTensor();
  // C++ code writes into what `empty` returns without the dispatcher, as `at::tensor` does.
  const bool filled_later = call.family() == "empty" && result.numel() <= kLargestLiteral;
  const bool known = filled_later || can_afford_contents(result.numel());
  if (known) result = at::empty_strided(result.sizes(), result.strides(), result.dtype()).fill_(number);
  const TensorType& type = ir::type_like(cursor_.builder.getContext(), result).getTensor();
  table_.add(
      result,
      filled_later ? nullptr : ir::build_full(cursor_.builder, cursor_.location, type, to_argument(number)),
      known);
  return {result};
}

Stack Recording::view(const Call& call) {
  const Tensor self = call.arguments[0].toTensor();
  if (call.family() == "view" && call.has("size")) {
    // The strides here may differ from those on the device where the model ran.
    const at::DimVector sizes = at::infer_size_dv(call["size"].toIntVector(), self.numel());
    if (!at::detail::computeStride(self.sizes(), self.strides(), sizes)) {
      const Stack copy = compute(Call::of("clone", {self, c10::MemoryFormat::Contiguous}));
      return view(Call::of("view", {copy[0], call["size"]}));
    }
  }
  Stack stack = call.run();
  const std::vector<Tensor> results = tensors_in(stack);
  if (results.empty() || results[0].is_same(self)) return stack;
  const std::vector<mlir::Value> values = build(form_of(call, results), results);
  for (std::size_t index = 0; index < results.size(); ++index) {
    table_.add_view(results[index], form_of_view(call, results, index), values[index]);
  }
  return stack;
}

}  // namespace baton::tracing
