#include "compiler/tracer/autocast.h"

#include <ATen/autocast_mode.h>

#include "compiler/ir/arguments.h"

namespace baton::tracing {
namespace {

namespace autocast = at::autocast;

thread_local bool narrows = false;
thread_local bool upcasts_as_on_cuda = false;

std::optional<Stack> upcast(Call& call) {
  if (!upcasts_as_on_cuda || (call.has("dtype") && !call["dtype"].isNone())) return std::nullopt;
  call = call.with_tensors([](const at::Tensor& operand) {
    return c10::isReducedFloatingType(operand.scalar_type()) ? operand.to(at::kFloat) : operand;
  });
  return std::nullopt;
}

}  // namespace

Autocast::Autocast(c10::ScalarType dtype, bool as_on_cuda)
    : was_enabled_(autocast::is_autocast_enabled(at::kCPU)),
      cached_(autocast::is_autocast_cache_enabled()),
      earlier_dtype_(autocast::get_autocast_dtype(at::kCPU)) {
  if (dtype == at::kFloat) return;
  autocast::set_autocast_enabled(at::kCPU, true);
  autocast::set_autocast_dtype(at::kCPU, dtype);
  // A cached cast would outlive the trace that made it.
  autocast::set_autocast_cache_enabled(false);
  narrows = true;
  upcasts_as_on_cuda = as_on_cuda;
}

Autocast::~Autocast() {
  autocast::set_autocast_enabled(at::kCPU, was_enabled_);
  autocast::set_autocast_dtype(at::kCPU, earlier_dtype_);
  autocast::set_autocast_cache_enabled(cached_);
  narrows = upcasts_as_on_cuda = false;
}

at::Tensor Autocast::lowered(const at::Tensor& tensor) {
  if (!autocast::is_autocast_enabled(at::kCPU)) return tensor;
  return autocast::cached_cast(autocast::get_autocast_dtype(at::kCPU), tensor, at::kCPU);
}

void Autocast::cast_as_listed(Call& call) {
  if (!narrows || !autocast::is_autocast_enabled(at::kCPU)) return;
  const std::string callee = ir::callee_of(call.schema());
  // The CPU's list has convolutions only under the names that files have lost.
  if (downcast_operators().contains(callee) &&
      (upcasts_as_on_cuda || call.family().ends_with("convolution"))) {
    call = call.with_tensors(lowered);
  } else if (promoted_operators().contains(callee) &&
             std::ranges::count(call.tensors(), at::kFloat, &at::Tensor::scalar_type) > 0) {
    upcast(call);
  }
}

bool Autocast::would_downcast(const Call& call) {
  return narrows && autocast::is_autocast_enabled(at::kCPU) &&
         downcast_operators().contains(ir::callee_of(call.schema())) &&
         std::ranges::none_of(call.tensors(), c10::isReducedFloatingType, &at::Tensor::scalar_type);
}

#define BATON_NAME(name, ...) #name __VA_OPT__("." #__VA_ARGS__)

const std::set<std::string>& downcast_operators() {
#define BATON_LIST(...) BATON_NAME(__VA_ARGS__),
  // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): the macro joins an operator and its overload.
  static const std::set<std::string> names = {AT_FORALL_LOWER_PRECISION_FP(BATON_LIST)};
#undef BATON_LIST
  return names;
}

const std::set<std::string>& promoted_operators() {
#define BATON_LIST(...) BATON_NAME(__VA_ARGS__),
  static const std::set<std::string> names = {AT_FORALL_PROMOTE(BATON_LIST)};
#undef BATON_LIST
  return names;
}

const Replacements& upcast_replacements() {
  static const Replacements replacements = [] {
    Replacements all;
#define BATON_UPCAST(...) all[BATON_NAME(__VA_ARGS__)] = upcast;
    AT_FORALL_FP32(BATON_UPCAST)
    AT_FORALL_FP32_SET_OPT_DTYPE(BATON_UPCAST)
#undef BATON_UPCAST
    return all;
  }();
  return replacements;
}

}  // namespace baton::tracing
