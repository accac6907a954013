#include "compiler/tracer/forms.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/tracer/recording.h"

namespace baton::tracing {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

Argument sizes_of(const at::Tensor& tensor) {
  return ir::sizes(TensorType::fixed({}, tensor.sizes().vec()).shape);
}

Form literal_form(const Call& call) {
  Form form{.callee = ir::callee_of(call.schema())};
  const auto number_of = [&](const at::Tensor& tensor) {
    form.operands.push_back(tensor);
    return static_cast<int>(form.operands.size()) - 1;
  };
  for (const auto& [value, declared] : llvm::zip(call.arguments, call.schema().arguments())) {
    form.arguments.push_back(ir::to_argument(value, declared, number_of));
  }
  return form;
}

/// In the IR it reads a contiguous operand from its start.
Form strided_form(const Call& call, const at::Tensor& result) {
  const at::Tensor self = call.tensor("self");
  const std::int64_t offset =
      call["storage_offset"].toOptional<std::int64_t>().value_or(self.storage_offset());
  std::int64_t last = offset - self.storage_offset();
  for (const auto [size, stride] : llvm::zip(call["size"].toIntVector(), call["stride"].toIntVector())) {
    last += (size - 1) * stride;
  }
  const bool in_order = at::geometry_is_contiguous(call["size"].toIntVector(), call["stride"].toIntVector());
  // Pooling to one pixel does this to keep a memory format.
  if (self.is_contiguous() && in_order && offset == self.storage_offset() && result.numel() == self.numel()) {
    return {"reshape", {ir::operand(0), sizes_of(result)}, {self}};
  }
  if (!self.is_contiguous() || offset < self.storage_offset() || last >= self.numel()) {
    throw Untraceable("as_strided depends on how its operand lies in memory",
                      "call .contiguous() on the operand first, or use unfold");
  }
  Call relative = call;
  relative["storage_offset"] = offset - self.storage_offset();
  return literal_form(relative);
}

bool takes_the_same(const c10::FunctionSchema& schema, const std::vector<const c10::Argument*>& wanted) {
  return !schema.is_mutable() && std::ranges::equal(schema.arguments(), wanted,
                                                    [](const c10::Argument& own, const c10::Argument* other) {
                                                      return *own.type() == *other->type();
                                                    });
}

}  // namespace

Form form_of(const Call& call, const std::vector<at::Tensor>& results) {
  const std::string_view family = call.family();
  const at::Tensor self = call.tensor("self");
  if (!self.defined() || results.empty() || !results[0].defined()) return literal_form(call);
  const at::Tensor& result = results[0];
  const bool same_type = result.dtype() == self.dtype();
  const bool reshapes = same_type && is_one_of(family, {"view", "_unsafe_view", "_reshape_alias",
                                                        "_reshape_copy", "squeeze", "unsqueeze"});
  // At another length these may well do something.
  const bool resizes = reshapes || is_one_of(family, {"slice", "expand"});
  const bool may_do_nothing =
      resizes ? !Recording::current().lengths_vary()
              : is_one_of(family, {"clone", "alias", "lift", "lift_fresh", "lift_fresh_copy", "_to_copy"});
  if (may_do_nothing && same_type && result.sizes() == self.sizes()) return {.operands = {self}};
  if (reshapes) return {"reshape", {ir::operand(0), sizes_of(result)}, {self}};
  if (family == "expand") return {"expand", {ir::operand(0), sizes_of(result)}, {self}};
  if (family == "as_strided") return strided_form(call, result);
  Form form = literal_form(call);
  if (family == "_to_copy") form.arguments.resize(2);
  if (family.starts_with("unsafe_split")) form.callee.erase(0, std::string_view("unsafe_").size());
  return form;
}

Form form_of_view(const Call& call, const std::vector<at::Tensor>& results, std::size_t index) {
  if (call.schema().returns()[0].type()->kind() != c10::TypeKind::ListType) return form_of(call, results);
  const at::Tensor self = call.tensor("self");
  const std::int64_t axis = call["dim"].toInt();
  if (call.family() == "unbind")
    return literal_form(Call::of("select.int", {self, axis, std::int64_t(index)}));
  std::int64_t start = 0;
  for (const at::Tensor& earlier : results | std::views::take(index)) start += earlier.size(axis);
  return literal_form(Call::of("slice.Tensor", {self, axis, start, start + results[index].size(axis)}));
}

mlir::Value write_through(mlir::OpBuilder& builder, mlir::Location location, const Form& view,
                          mlir::Value whole, mlir::Value part) {
  const std::string_view family = std::string_view(view.callee).substr(0, view.callee.find('.'));
  const auto call = [&](std::string_view callee, std::vector<Argument> arguments, mlir::ValueRange operands) {
    return ir::build_call(builder, location, callee, std::move(arguments), operands, whole.getType())
        .getResult(0);
  };
  if (family.empty() || family == "detach") return part;
  const bool keeps_elements = ir::type_of(whole).elements(0) == ir::type_of(part).elements(0);
  if (family == "reshape" || (family == "expand" && keeps_elements)) {
    return ir::build_reshape(builder, location, part, ir::type_of(whole).shape);
  }
  if (family == "t" || family == "transpose") return call(view.callee, view.arguments, part);
  if (family == "permute") {
    Argument inverse = view.arguments[1];
    for (const auto [index, axis] : llvm::enumerate(view.arguments[1].list)) {
      inverse.list[c10::maybe_wrap_dim(axis.integer.fixed, ir::rank_of(part))] =
          ir::integer(std::int64_t(index));
    }
    return call("permute", {ir::operand(0), inverse}, part);
  }
  // As the `x[:]` of `x[:, 1:] = y`, which would seem to mix the samples.
  if (family == "slice" && view.arguments[2].integer == Size() && view.arguments[4] == ir::integer(1) &&
      view.arguments[3] == ir::integer(std::numeric_limits<std::int64_t>::max()))
    return part;
  if (is_one_of(family, {"slice", "select", "diagonal"})) {
    std::vector<Argument> arguments = view.arguments;
    arguments.insert(arguments.begin() + 1, ir::operand(1));
    return call(fmt::format("{}_scatter", family), std::move(arguments), {whole, part});
  }
  throw Untraceable(fmt::format("it writes in place through the view {}", family),
                    "call .clone() on the view before changing it");
}

std::optional<at::Scalar> fill_of(const Call& call) {
  const std::string_view family = call.family();
  if (call.schema().is_mutable()) return std::nullopt;
  if (is_one_of(family,
                {"zeros", "zeros_like", "new_zeros", "_efficientzerotensor", "zero", "empty", "empty_like",
                 "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})) {
    return 0;
  }
  if (is_one_of(family, {"ones", "ones_like", "new_ones"})) return 1;
  if (is_one_of(family, {"full", "full_like", "new_full"})) return call["fill_value"].toScalar();
  if (family == "scalar_tensor") return call["s"].toScalar();
  if (family == "fill" && call["value"].isScalar()) return call["value"].toScalar();
  return std::nullopt;
}

Call functional_form(const Call& call) {
  if (call.family() == "_index_put_impl_") {
    return Call::of("index_put", {call["self"], call["indices"], call["values"], call["accumulate"]});
  }
  std::vector<const c10::Argument*> declared;
  Stack arguments;
  for (const auto& [value, argument] : llvm::zip(call.arguments, call.schema().arguments())) {
    if (argument.is_out()) continue;
    declared.push_back(&argument);
    arguments.push_back(value);
  }
  std::string name = call.schema().name();
  if (name.ends_with('_')) name.pop_back();
  static const std::multimap<std::string, c10::OperatorName> overloads = [] {
    std::multimap<std::string, c10::OperatorName> all;
    for (const c10::OperatorName& each : c10::Dispatcher::singleton().getAllOpNames())
      all.emplace(each.name, each);
    return all;
  }();
  for (auto [each, end] = overloads.equal_range(name); each != end; ++each) {
    const auto op = c10::Dispatcher::singleton().findSchema(each->second);
    if (op && takes_the_same(op->schema(), declared)) return {*op, arguments};
  }
  throw Untraceable(
      fmt::format("the operator {} changes a tensor in a way that Baton cannot follow", call.family()),
      "use an operator that returns a new tensor");
}

}  // namespace baton::tracing
