#include "runtime/engine/executor/dispatch.h"

#include <set>
#include <stdexcept>
#include <string_view>

namespace baton {
namespace {

c10::OperatorHandle find_operator(const std::string& name) {
  const std::size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  const auto handle = c10::Dispatcher::singleton().findSchema({name.substr(0, dot), overload});
  if (!handle) throw std::runtime_error("this LibTorch has no such operator");
  return *handle;
}

/// Some kernels assume contiguous operands without checking, since eager PyTorch only gives them such.
/// So only those that are known to look at strides get others.
bool takes_any_strides(const c10::OperatorHandle& handle) {
  static const std::set<std::string_view> fussy_views = {"aten::view", "aten::view_as_complex"};
  static const std::set<std::string_view> known = {"aten::_adaptive_avg_pool2d",
                                                   "aten::_adaptive_avg_pool2d_backward",
                                                   "aten::_to_copy",
                                                   "aten::addmm",
                                                   "aten::avg_pool2d",
                                                   "aten::avg_pool2d_backward",
                                                   "aten::baddbmm",
                                                   "aten::bmm",
                                                   "aten::cat",
                                                   "aten::constant_pad_nd",
                                                   "aten::convolution",
                                                   "aten::convolution_backward",
                                                   "aten::copy",
                                                   "aten::embedding",
                                                   "aten::empty_like",
                                                   "aten::full_like",
                                                   "aten::gather",
                                                   "aten::gelu",
                                                   "aten::gelu_backward",
                                                   "aten::hardsigmoid",
                                                   "aten::hardsigmoid_backward",
                                                   "aten::hardswish",
                                                   "aten::hardswish_backward",
                                                   "aten::hardtanh",
                                                   "aten::hardtanh_backward",
                                                   "aten::index",
                                                   "aten::index_select",
                                                   "aten::leaky_relu",
                                                   "aten::leaky_relu_backward",
                                                   "aten::max_pool2d_with_indices",
                                                   "aten::max_pool2d_with_indices_backward",
                                                   "aten::mean",
                                                   "aten::mm",
                                                   "aten::native_batch_norm",
                                                   "aten::native_batch_norm_backward",
                                                   "aten::new_empty",
                                                   "aten::new_full",
                                                   "aten::new_ones",
                                                   "aten::new_zeros",
                                                   "aten::ones_like",
                                                   "aten::select_backward",
                                                   "aten::slice_backward",
                                                   "aten::stack",
                                                   "aten::sum",
                                                   "aten::zeros_like",
                                                   "baton::attention",
                                                   "baton::attention_backward",
                                                   "baton::banded_attention",
                                                   "baton::banded_attention_backward",
                                                   "baton::batch_norm",
                                                   "baton::expert_mm",
                                                   "baton::expert_outer",
                                                   "baton::flash_attention",
                                                   "baton::flash_attention_backward",
                                                   "baton::head_loss",
                                                   "baton::head_loss_backward",
                                                   "baton::quantized_mm"};
  const c10::FunctionSchema& schema = handle.schema();
  const bool is_view = !schema.returns().empty() && schema.returns()[0].alias_info() != nullptr;
  if (is_view) return !fussy_views.contains(schema.name());
  return handle.hasTag(at::Tag::pointwise) || known.contains(schema.name());
}

void make_contiguous(c10::IValue& argument) {
  if (argument.isTensor() && argument.toTensor().defined()) {
    argument = argument.toTensor().contiguous();
  } else if (argument.isTensorList()) {
    c10::List<at::Tensor> list;
    for (const at::Tensor& item : argument.toTensorVector()) {
      list.push_back(item.defined() ? item.contiguous() : item);
    }
    argument = std::move(list);
  }
}

/// In evaluation mode there are no saved statistics, but CUDA's kernel wants empty tensors for them.
void add_empty_statistics(torch::jit::Stack& stack) {
  constexpr int running_mean = 3;
  for (const int saved : {5, 6}) {
    if (stack[saved].isNone() && stack[running_mean].isTensor()) {
      stack[saved] = stack[running_mean].toTensor().new_empty({0});
    }
  }
}

}  // namespace

DispatchedOperator::DispatchedOperator(const std::string& name)
    : handle_(find_operator(name)),
      operands_(takes_any_strides(handle_) ? Operands::any_strides : Operands::contiguous),
      is_batch_norm_backward_(name == "aten::native_batch_norm_backward") {
  if (name.starts_with("aten::as_strided")) operands_ = Operands::copied;
}

void DispatchedOperator::call(torch::jit::Stack& stack) const {
  if (operands_ == Operands::contiguous) {
    for (c10::IValue& argument : stack) make_contiguous(argument);
  } else if (operands_ == Operands::copied) {
    stack[0] = stack[0].toTensor().clone(at::MemoryFormat::Contiguous);
  }
  if (is_batch_norm_backward_) add_empty_statistics(stack);
  handle_.callBoxed(stack);
}

std::vector<at::Tensor> tensors_in(const torch::jit::Stack& results) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& result : results) {
    if (result.isTensorList()) {
      std::ranges::move(result.toTensorVector(), std::back_inserter(tensors));
    } else {
      tensors.push_back(result.isTensor() ? result.toTensor() : at::Tensor());
    }
  }
  return tensors;
}

}  // namespace baton
