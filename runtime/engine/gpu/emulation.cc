#include "runtime/engine/gpu/emulation.h"

#include <torch/library.h>

#include "runtime/engine/gpu/graph.h"

namespace baton {
namespace {

using torch::jit::Stack;

thread_local EmulatedCosts costs;

bool is_watched() {
  return c10::impl::tls_is_dispatch_key_included(kEmulation) &&
         !c10::impl::tls_is_dispatch_key_excluded(kEmulation);
}

bool is_mask(const c10::IValue& index) { return index.isTensor() && index.toTensor().dtype() == at::kBool; }

bool reads_the_device(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::string& name = op.schema().name();
  if (name == "aten::index" || name.starts_with("aten::index_put"))
    return std::ranges::any_of(arguments[1].toListRef(), is_mask);
  if (name == "aten::repeat_interleave") return arguments.back().isNone() && !arguments[1].isInt();
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
}

void watch(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const std::string& name = op.schema().name();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (reads_the_device(op, arguments)) note_synchronization();
  if (name == "aten::mm") note_matmul(arguments[0].toTensor(), arguments[1].toTensor());
  if (name == "aten::addmm") note_matmul(arguments[1].toTensor(), arguments[2].toTensor());
  // Baton's own operators are made of LibTorch's on a GPU too. What a CPU kernel calls says nothing.
  std::optional<OnHost> within_a_kernel;
  if (!name.starts_with("baton::")) within_a_kernel.emplace();
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kEmulation), stack);
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericWrapper, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<watch>());
}

}  // namespace

EmulatedCosts emulated_costs() { return costs; }

void note_synchronization() {
  TORCH_CHECK(!is_recording_graph, "operation not permitted when stream is capturing: a wait for the device");
  if (is_watched()) ++costs.synchronizations;
}

void note_matmul(const at::Tensor& left, const at::Tensor& right) {
  constexpr std::int64_t kAlignment = 8;
  if (!is_watched() || !c10::isReducedFloatingType(left.scalar_type())) return;
  const auto leading = [](const at::Tensor& matrix) { return std::max(matrix.stride(0), matrix.stride(1)); };
  if ((leading(left) | leading(right) | right.size(1)) % kAlignment != 0) ++costs.unaligned_matmuls;
}

}  // namespace baton
