#include "runtime/engine/kernels/scans.h"

#include <ATen/ATen.h>
#include <ATen/core/stack.h>
#include <fmt/format.h>
#include <torch/library.h>

#include <algorithm>

namespace baton::scans {
namespace {

using at::Tensor;
using torch::jit::Stack;

struct Scan {
  const char* name;
  const char* operands;
  const char* gradients;
  /// The operand that the result is like.
  std::size_t like;
  const Kernel* on_cpu;
  const Kernel* portable;
  /// Whether the operands and `starts` fit together.
  bool (*fits)(const Tensors& x, const Tensor& starts);
};

bool has_sizes(const Tensor& tensor, at::IntArrayRef sizes) {
  return !tensor.defined() || tensor.sizes() == sizes;
}

bool linear_attention_fits(const Tensors& x, const Tensor& starts) {
  if (x[1].dim() != 4 || x[2].dim() != 4 || x[3].dim() != 4) return false;
  const at::IntArrayRef heads = x[2].sizes().slice(0, 3);
  return has_sizes(x[0], x[1].sizes()) && has_sizes(starts, x[1].sizes().slice(0, 2)) &&
         has_sizes(starts, heads.slice(0, 2)) && x[1].size(2) > 0 && heads[2] % x[1].size(2) == 0 &&
         x[3].sizes().slice(0, 3) == heads && (x[3].size(3) == 1 || x[3].size(3) == x[1].size(3)) &&
         has_sizes(x[4], heads);
}

bool selective_scan_fits(const Tensors& x, const Tensor& starts) {
  return starts.dim() == 2 && x[2].dim() == 2 &&
         has_sizes(x[0], {starts.size(0), starts.size(1), x[2].size(0)}) && has_sizes(x[1], x[0].sizes()) &&
         has_sizes(x[3], {starts.size(0), starts.size(1), x[2].size(1)}) && has_sizes(x[4], x[3].sizes());
}

bool causal_conv_fits(const Tensors& x, const Tensor& starts) {
  return starts.dim() == 2 && x[1].dim() == 2 &&
         has_sizes(x[0], {starts.size(0), starts.size(1), x[1].size(0)}) && has_sizes(x[2], x[1].size(0));
}

constexpr auto kScans = std::to_array<Scan>({
    {"linear_attention", "Tensor query, Tensor key, Tensor value, Tensor log_decay, Tensor? beta",
     "Tensor, Tensor, Tensor, Tensor, Tensor", 2, &kLinearAttention, &kPortableLinearAttention,
     linear_attention_fits},
    {"selective_scan", "Tensor input, Tensor delta, Tensor rate, Tensor key, Tensor query",
     "Tensor, Tensor, Tensor, Tensor, Tensor", 0, &kSelectiveScan, &kPortableSelectiveScan,
     selective_scan_fits},
    {"causal_conv", "Tensor input, Tensor weight, Tensor? bias", "Tensor, Tensor, Tensor", 0, &kCausalConv,
     &kPortableCausalConv, causal_conv_fits},
});

Tensor like(const Tensor& tensor) { return tensor.defined() ? tensor.new_zeros(tensor.sizes()) : Tensor(); }

/// Either direction of a scan.
class Dispatch final : public c10::OperatorKernel {
 public:
  Dispatch(const Scan& scan, bool is_backward) : scan_(scan), is_backward_(is_backward) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) const {
    const Tensor starts = torch::jit::pop(*stack).toTensor();
    Tensors given;
    for (const c10::IValue& each :
         torch::jit::pop(*stack, op.schema().arguments().size() - (is_backward_ ? 2 : 1)))
      given.push_back(each.isTensor() ? each.toTensor() : Tensor());
    const Tensor grad = is_backward_ ? torch::jit::pop(*stack).toTensor() : Tensor();
    const Tensor& result = given[scan_.like];
    TORCH_CHECK(
        starts.scalar_type() == at::kBool && scan_.fits(given, starts) && has_sizes(grad, result.sizes()),
        "the shapes of the operands of ", scan_.name, " do not fit together");
    const Tensors results = result.is_meta() || result.numel() == 0 ? Tensors() : run(grad, given, starts);
    for (std::size_t index = 0; index < (is_backward_ ? given.size() : 1); ++index) {
      const Tensor& model = is_backward_ ? given[index] : result;
      stack->emplace_back(results.empty() || !model.defined() ? like(model)
                                                              : results[index].to(model.dtype()));
    }
  }

 private:
  Tensors run(Tensor grad, Tensors operands, const Tensor& starts) const {
    const c10::impl::ExcludeDispatchKeyGuard in_float32(c10::autocast_dispatch_keyset);
    const auto is_tracked = [](const Tensor& each) { return each.defined() && each.requires_grad(); };
    const at::ScalarType type = operands[0].scalar_type();
    const bool is_own = operands[0].is_cpu() && type != at::kDouble &&
                        !(at::GradMode::is_enabled() && std::ranges::any_of(operands, is_tracked));
    const Kernel& kernel = is_own ? *scan_.on_cpu : *scan_.portable;
    const bool stays_narrow = &kernel == &kCausalConv && type == at::kBFloat16;
    for (Tensor& each : operands) {
      if (is_own && each.defined())
        each = (stays_narrow && &each == operands.data() ? each : each.to(at::kFloat)).contiguous();
    }
    if (!is_backward_) return {kernel.forward(operands, starts.contiguous())};
    if (is_own) grad = grad.to(operands[0].dtype()).contiguous();
    return kernel.backward(grad, operands, starts.contiguous());
  }

  const Scan& scan_;
  bool is_backward_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(baton, library) {
  const auto define = [&](const std::string& schema, const Scan& scan, bool is_backward) {
    library.def(schema.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd,
                                                torch::CppFunction::makeFromBoxedFunctor(
                                                    std::make_unique<Dispatch>(scan, is_backward))));
  };
  for (const Scan& scan : kScans) {
    define(fmt::format("{}({}, Tensor starts) -> Tensor", scan.name, scan.operands), scan, false);
    define(fmt::format("{}_backward(Tensor grad, {}, Tensor starts) -> ({})", scan.name, scan.operands,
                       scan.gradients),
           scan, true);
  }
}

}  // namespace baton::scans
