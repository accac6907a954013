#include "compiler/tracer/interception.h"

#include "compiler/ir/arguments.h"
#include "compiler/tracer/autocast.h"

namespace baton::tracing {
namespace {

thread_local const Interception* current_interception = nullptr;

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  Call call = Call::pop(op, *stack);
  replace(upcast_replacements(), call);
  std::optional<c10::impl::ExcludeDispatchKeyGuard> wide;
  if (Autocast::would_downcast(call) && Interception::current().stays_float32(call)) {
    wide.emplace(c10::DispatchKey::AutocastCPU);
    keys = keys.remove(c10::DispatchKey::AutocastCPU);
  } else {
    Autocast::cast_as_listed(call);
  }
  std::optional<Stack> results = replace(random_replacements(), call);
  if (!results) results = Interception::current().handle(call);
  if (!results) {
    results = std::move(call.arguments);
    op.redispatchBoxed(
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::PreDispatch),
        &*results);
  }
  std::ranges::move(*results, std::back_inserter(*stack));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PreDispatch, library) {
  Replacements all = random_replacements();
  all.merge(Replacements(portable_replacements()));
  all.merge(Replacements(upcast_replacements()));
  for (const std::string& name : downcast_operators()) all.try_emplace(name);
  for (const std::string& name : promoted_operators()) all.try_emplace(name);
  for (const std::string& name : kinked_operators()) all.try_emplace(name);
  for (const std::string& name : std::views::keys(all)) {
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<intercept>());
  }
}

const std::set<std::string>& kinked_operators() {
  static const std::set<std::string> names = {"relu",       "relu_",
                                              "relu6",      "relu6_",
                                              "leaky_relu", "leaky_relu_",
                                              "hardtanh",   "hardtanh_",
                                              "hardswish",  "hardswish_",
                                              "clamp",      "clamp_min",
                                              "max_pool2d", "max_pool2d_with_indices"};
  return names;
}

std::optional<Stack> replace(const Replacements& replacements, Call& call) {
  const auto found = replacements.find(ir::callee_of(call.schema()));
  return found == replacements.end() ? std::nullopt : found->second(call);
}

Interception::Interception(RandomSource source, Handler handler, StaysFloat32 stays_float32)
    : source_(std::move(source)),
      handler_(std::move(handler)),
      stays_float32_(std::move(stays_float32)),
      outer_(std::exchange(current_interception, this)) {}

Interception::~Interception() { current_interception = outer_; }

const Interception& Interception::current() { return *current_interception; }

}  // namespace baton::tracing
