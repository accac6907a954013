#include "runtime/engine/executor/cpu_kernels.h"

#include <ATen/WrapDimUtilsMulti.h>

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "runtime/engine/executor/cpu_products.h"
#include "runtime/engine/kernels/attention.h"
#include "runtime/engine/kernels/half_product.h"
#include "runtime/engine/kernels/joining.h"
#include "runtime/engine/kernels/normalization.h"
#include "runtime/engine/kernels/pointwise.h"
#include "runtime/engine/kernels/pooling.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton {
namespace {

using torch::jit::Stack;

template <class Results>
bool give_all(Stack& stack, const Results& results) {
  return std::apply([&](const auto&... result) { return give(stack, result...); }, results);
}

/// Whether those arguments are plain floats or absent. If so, they are made contiguous.
bool make_contiguous(Stack& stack, std::initializer_list<int> positions) {
  for (const int position : positions) {
    const at::Tensor& tensor = tensor_in(stack[position]);
    if (!tensor.defined()) continue;
    if (!is_plain_float(tensor)) return false;
    if (!tensor.is_contiguous()) stack[position] = tensor.contiguous();
  }
  return true;
}

bool is_dense(const at::Tensor& tensor) {
  return is_plain_float(tensor) && tensor.is_non_overlapping_and_dense();
}

/// Whether the first two arguments are dense and lie alike. If one is an image, the other is made one.
bool align_pair(Stack& stack) {
  const at::Tensor& first = tensor_in(stack[0]);
  const at::Tensor& second = tensor_in(stack[1]);
  if (!is_plain_float(first) || !is_plain_float(second) || first.sizes() != second.sizes()) return false;
  if (is_image(first) != is_image(second)) {
    c10::IValue& other = stack[is_image(first) ? 1 : 0];
    other = as_image(other.toTensor());
    return true;
  }
  return is_dense(first) && lie_alike(first, second);
}

bool add(Stack& stack, Context&) {
  return stack[2].toScalar().equal(1) && align_pair(stack) &&
         give(stack, pointwise::add(stack[0].toTensor(), stack[1].toTensor()));
}

bool mul(Stack& stack, Context&) {
  return align_pair(stack) && give(stack, pointwise::multiply(stack[0].toTensor(), stack[1].toTensor()));
}

bool relu(Stack& stack, Context&) {
  return is_dense(stack[0].toTensor()) && give(stack, pointwise::relu(stack[0].toTensor()));
}

bool threshold_backward(Stack& stack, Context&) {
  return align_pair(stack) &&
         give(stack, pointwise::threshold_backward(stack[0].toTensor(), stack[1].toTensor(),
                                                   stack[2].toScalar().toFloat()));
}

bool gelu(Stack& stack, Context&) {
  return is_dense(stack[0].toTensor()) &&
         give(stack, pointwise::gelu(stack[0].toTensor(), stack[1].toStringView() == "tanh"));
}

bool gelu_backward(Stack& stack, Context&) {
  return align_pair(stack) && give(stack, pointwise::gelu_backward(stack[0].toTensor(), stack[1].toTensor(),
                                                                   stack[2].toStringView() == "tanh"));
}

/// A sum over the leading axes, which is what a bias's gradient is.
bool sum(Stack& stack, Context&) {
  const at::Tensor& input = stack[0].toTensor();
  if (!is_plain_float(input) || !input.is_contiguous() || !stack[1].isList() || !stack[3].isNone())
    return false;
  const auto axes = stack[1].toDimVector();
  const std::int64_t count = std::ssize(axes);
  if (count == 0 || count >= input.dim() || (at::dim_list_to_bitset(axes, input.dim()) >> count).any())
    return false;
  c10::DimVector sizes(input.sizes().slice(count));
  if (stack[2].toBool()) sizes.insert(sizes.begin(), count, 1);
  return give(stack, sum_rows(input, c10::multiply_integers(sizes)).view(sizes));
}

bool native_layer_norm(Stack& stack, Context&) {
  return make_contiguous(stack, {0, 2, 3}) &&
         give_all(stack, layer_norm(stack[0].toTensor(), std::ssize(stack[1].toListRef()),
                                    tensor_in(stack[2]), tensor_in(stack[3]), stack[4].toDouble()));
}

bool native_layer_norm_backward(Stack& stack, Context&) {
  const auto wanted = stack[7].toListRef();
  return make_contiguous(stack, {0, 1, 3, 4, 5}) &&
         give_all(stack, layer_norm_backward(stack[0].toTensor(), stack[1].toTensor(),
                                             std::ssize(stack[2].toListRef()), stack[3].toTensor(),
                                             stack[4].toTensor(), tensor_in(stack[5]),
                                             {wanted[0].toBool(), wanted[1].toBool(), wanted[2].toBool()}));
}

bool has_channels_innermost(const at::Tensor& tensor) {
  return is_plain_float(tensor) && (is_image(tensor) || (tensor.dim() == 2 && tensor.is_contiguous()));
}

bool batch_norm(Stack& stack, Context&) {
  return has_channels_innermost(stack[0].toTensor()) && make_contiguous(stack, {1, 2, 3, 4}) &&
         give_all(stack,
                  channels_last_batch_norm(stack[0].toTensor(), tensor_in(stack[1]), tensor_in(stack[2]),
                                           tensor_in(stack[3]), tensor_in(stack[4]), stack[5].toDouble(),
                                           stack[6].toDouble()));
}

bool native_batch_norm_backward(Stack& stack, Context&) {
  const bool training = stack[7].toBool();
  return training && has_channels_innermost(stack[1].toTensor()) && align_pair(stack) &&
         make_contiguous(stack, {2, 5, 6}) &&
         give_all(stack, channels_last_batch_norm_backward(
                             stack[0].toTensor(), stack[1].toTensor(), tensor_in(stack[2]),
                             stack[5].toTensor(), stack[6].toTensor(), stack[9].toListRef()[0].toBool()));
}

bool max_pool2d(Stack& stack, Context&) {
  const at::Tensor& input = stack[0].toTensor();
  const bool ceiling = stack[5].toBool();
  if (!is_plain_float(input) || input.dim() != 4 || input.size(1) < 4 || ceiling) return false;
  const auto slide = [&](std::size_t axis) {
    const auto option = [&](int position) {
      const auto list = stack[stack[position].toListRef().empty() ? 1 : position].toListRef();
      return list[std::min(axis, list.size() - 1)].toInt();
    };
    return Slide{input.sizes()[axis + 2], 0, option(1), option(2), option(3), option(4)}.completed();
  };
  const Window window{.down = slide(0), .across = slide(1)};
  return window.output_pixels() > 0 && window.down.dilation * window.across.dilation == 1 &&
         give_all(stack, max_pool(as_image(input), window));
}

bool max_pool2d_backward(Stack& stack, Context&) {
  const at::Tensor& grad = stack[0].toTensor();
  const bool dilated =
      std::ranges::any_of(stack[5].toListRef(), [](const c10::IValue& step) { return step.toInt() != 1; });
  return is_plain_float(grad) && grad.dim() == 4 && grad.size(1) >= 4 && !dilated &&
         give(stack,
              max_pool_backward(as_image(grad), as_image(stack[7].toTensor()), stack[1].toTensor().sizes()));
}

/// `first` is the place of the query, which the key, the value and the mask follow.
Attention attention_in(const Stack& stack, int first) {
  return {.query = stack[first].toTensor(),
          .key = stack[first + 1].toTensor(),
          .value = stack[first + 2].toTensor(),
          .mask = tensor_in(stack[first + 3]),
          .queries = stack[first].toTensor().size(-2),
          .keys = stack[first + 1].toTensor().size(-2),
          .ahead = stack.end()[-2].toBool() ? 0 : kNoBound,
          .scale = stack.back().toDouble()};
}

bool attention(Stack& stack, Context&) {
  const Attention operands = attention_in(stack, 0);
  return operands.is_plain() && give_all(stack, tiled_attention(operands));
}

bool attention_backward(Stack& stack, Context&) {
  const Attention operands = attention_in(stack, 1);
  return operands.is_plain() &&
         give_all(stack, tiled_attention_backward(operands, stack[0].toTensor(), stack[5].toTensor(),
                                                  stack[6].toTensor()));
}

template <CpuKernel Kernel, std::size_t Narrowed>
bool upcasting(Stack& stack, Context& context) {
  return run_upcast(stack, Narrowed, [&](Stack& wide) { return Kernel(wide, context); });
}

/// For a kernel that takes bf16 as it is.
template <CpuKernel Kernel, std::size_t Narrowed>
bool upcasting_fp16(Stack& stack, Context& context) {
  return Kernel(stack, context) || upcasting<Kernel, Narrowed>(stack, context);
}

template <auto View>
bool join(Stack& stack, Context&) {
  const at::Tensor view = View(stack[0].toTensorVector(), stack[1].toInt());
  return view.defined() && give(stack, view);
}

}  // namespace

const at::Tensor& tensor_in(const c10::IValue& argument) {
  static const at::Tensor none;
  return argument.isTensor() ? argument.toTensor() : none;
}

bool run_upcast(Stack& stack, std::size_t narrowed, c10::function_ref<bool(Stack&)> kernel) {
  const at::Tensor& first = stack[0].toTensor();
  if (!lacks_half_instructions(first, first)) return kernel(stack);
  const c10::ScalarType type = first.scalar_type();
  Stack wide = stack;
  for (c10::IValue& argument : wide) {
    const at::Tensor& tensor = tensor_in(argument);
    if (tensor.defined() && tensor.scalar_type() == type) argument = tensor.to(at::kFloat);
  }
  if (!kernel(wide)) return false;
  for (c10::IValue& result : std::span(wide).first(narrowed)) {
    if (tensor_in(result).defined()) result = result.toTensor().to(type);
  }
  stack = std::move(wide);
  return true;
}

CpuKernel cpu_kernel_for(std::string_view name, const Optimizations& optimizations) {
  static const std::map<std::string_view, std::pair<Optimization, CpuKernel>> kernels = {
      {"aten::add.Tensor", {Optimization::pointwise, add}},
      {"aten::addmm", {Optimization::matmul, cpu::addmm}},
      {"aten::cat", {Optimization::joining, join<concatenated_view>}},
      {"aten::convolution", {Optimization::convolution, upcasting<cpu::convolution, 1>}},
      {"aten::convolution_backward", {Optimization::convolution, upcasting<cpu::convolution_backward, 3>}},
      {"aten::gelu", {Optimization::pointwise, gelu}},
      {"aten::gelu_backward", {Optimization::pointwise, gelu_backward}},
      {"aten::max_pool2d_with_indices", {Optimization::pooling, max_pool2d}},
      {"aten::max_pool2d_with_indices_backward", {Optimization::pooling, max_pool2d_backward}},
      {"baton::expert_mm", {Optimization::matmul, cpu::expert_mm}},
      {"aten::mm", {Optimization::matmul, cpu::mm}},
      {"aten::mul.Tensor", {Optimization::pointwise, mul}},
      {"aten::native_batch_norm_backward", {Optimization::normalization, native_batch_norm_backward}},
      {"aten::native_layer_norm", {Optimization::normalization, native_layer_norm}},
      {"aten::native_layer_norm_backward", {Optimization::normalization, native_layer_norm_backward}},
      {"aten::relu", {Optimization::pointwise, relu}},
      {"aten::stack", {Optimization::joining, join<stacked_view>}},
      {"aten::sum.dim_IntList", {Optimization::pointwise, sum}},
      {"aten::threshold_backward", {Optimization::pointwise, threshold_backward}},
      {"baton::attention", {Optimization::attention, upcasting_fp16<attention, 1>}},
      {"baton::attention_backward", {Optimization::attention, upcasting_fp16<attention_backward, 3>}},
      {"baton::batch_norm", {Optimization::normalization, batch_norm}},
  };
  const auto found = kernels.find(name);
  return found != kernels.end() && optimizations.on(found->second.first) ? found->second.second : nullptr;
}

}  // namespace baton
