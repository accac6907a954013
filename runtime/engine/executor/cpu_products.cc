#include "runtime/engine/executor/cpu_products.h"

#include <optional>

#include "runtime/engine/executor/cpu_kernels.h"
#include "runtime/engine/kernels/experts.h"
#include "runtime/engine/kernels/filter_gradient.h"
#include "runtime/engine/kernels/half_product.h"
#include "runtime/engine/kernels/matmul.h"
#include "runtime/engine/kernels/normalization.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton::cpu {
namespace {

using torch::jit::Stack;

void multiply_into(const at::Tensor& c, Context& context, const at::Tensor& a, const at::Tensor& b,
                   const at::Tensor& bias) {
  const Panels* packed = a.size(0) > kFewRows ? context.packed.of_matrix(matrix_of(b)) : nullptr;
  multiply(matrix_of(a), matrix_of(b), {mutable_floats_of(c), b.size(1), floats_of(bias)}, packed);
}

bool product(Stack& stack, Context& context, const at::Tensor& a, const at::Tensor& b,
             const at::Tensor& bias) {
  if (a.size(1) != b.size(0)) return false;
  if (lacks_half_instructions(a, b)) return give(stack, multiply_upcast(a, b, bias));
  if (!is_plain_float(a) || !is_plain_float(b)) return false;
  at::Tensor c = new_floats({a.size(0), b.size(1)});
  multiply_into(c, context, a, b, bias);
  return give(stack, std::move(c));
}

/// A convolution in one dimension is one over images of a single line.
at::Tensor image_of(const at::Tensor& tensor) {
  return as_image(tensor.dim() == 3 ? tensor.unsqueeze(2) : tensor);
}
at::Tensor in_rank(const at::Tensor& image, std::int64_t rank) {
  return rank == 3 ? image.squeeze(2) : image;
}

/// `options` are the stride, padding, dilation, transposed, output padding and groups.
std::optional<ConvolutionShape> shape_of(const at::Tensor& input, const at::Tensor& weight,
                                         const c10::IValue* options) {
  if (!is_plain_float(input) || !is_plain_float(weight) || input.dim() > 4 || input.dim() != weight.dim() ||
      options[3].toBool() || options[5].toInt() != 1 || input.size(1) != weight.size(1)) {
    return std::nullopt;
  }
  const auto slide = [&](std::int64_t axis) {
    const auto option = [&](int index) {
      const auto list = options[index].toListRef();
      return list[list.size() == 1 ? 0 : axis - 2].toInt();
    };
    return Slide{input.size(axis), 0, weight.size(axis), option(0), option(1), option(2)}.completed();
  };
  const Window window{.down = input.dim() == 4 ? slide(2) : Slide(), .across = slide(input.dim() - 1)};
  if (window.output_pixels() == 0) return std::nullopt;
  return ConvolutionShape{.window = window, .channels = weight.size(1), .filters = weight.size(0)};
}

at::Tensor convolve(Context& context, const ConvolutionShape& shape, Direction direction,
                    const at::Tensor& source, const at::Tensor& weight, const at::Tensor& bias) {
  const auto& [down, across] = shape.window;
  at::Tensor result = direction == Direction::forward
                          ? new_image({source.size(0), shape.filters, down.output, across.output})
                          : new_image({source.size(0), shape.channels, down.input, across.input});
  const Convolution& convolution =
      context.convolutions.try_emplace({shape, direction}, shape, direction).first->second;
  const at::Tensor filters = weight.contiguous();
  const Panels* kept = context.packed.of_filters(floats_of(filters), convolution);
  const Panels fresh = kept == nullptr ? convolution.pack(floats_of(filters)) : Panels();
  convolution.apply(source.size(0), floats_of(source), kept != nullptr ? *kept : fresh, floats_of(bias),
                    mutable_floats_of(result));
  return in_rank(result, weight.dim());
}

bool backward(Stack& stack, Context& context, std::optional<int> accumulated) {
  const at::Tensor& input = tensor_in(stack[1]);
  const at::Tensor& weight = tensor_in(stack[2]);
  const auto shape = shape_of(input, weight, &stack[4]);
  if (!shape || !is_plain_float(tensor_in(stack[0]))) return false;
  const at::Tensor grad = image_of(tensor_in(stack[0]));
  const auto wanted = stack[10].toListRef();
  std::array<at::Tensor, 3> results;
  if (wanted[0].toBool()) results[0] = convolve(context, *shape, Direction::backward, grad, weight, {});
  if (accumulated) {
    context.gradients.add_filters(*accumulated, *shape, image_of(input), grad);
  } else if (wanted[1].toBool()) {
    results[1] = new_floats(weight.sizes());
    filter_gradient(*shape, grad.size(0), floats_of(image_of(input)), floats_of(grad),
                    mutable_floats_of(results[1]), false);
  }
  if (wanted[2].toBool()) results[2] = sum_rows(grad, shape->filters);
  return give(stack, results[0], results[1], results[2]);
}

}  // namespace

bool mm(Stack& stack, Context& context) {
  return product(stack, context, tensor_in(stack[0]), tensor_in(stack[1]), {});
}

bool addmm(Stack& stack, Context& context) {
  const at::Tensor& bias = tensor_in(stack[0]);
  const at::Tensor& b = tensor_in(stack[2]);
  const bool is_row = (is_plain_float(bias) || lacks_half_instructions(bias, b)) && bias.dim() > 0 &&
                      bias.size(-1) == b.size(1) && bias.numel() == b.size(1);
  return is_row && stack[3].toScalar().equal(1) && stack[4].toScalar().equal(1) &&
         product(stack, context, tensor_in(stack[1]), b, bias.contiguous());
}

bool expert_mm(Stack& stack, Context& context) {
  const at::Tensor& routed = tensor_in(stack[0]);
  const at::Tensor& weight = tensor_in(stack[1]);
  const bool upcasts = lacks_half_instructions(routed, weight[0]);
  if (!upcasts && (!is_plain_float(routed) || !is_plain_float(weight))) return false;
  const at::Tensor result = routed.new_empty({routed.size(0), weight.size(2)});
  for_each_expert(tensor_in(stack[2]), [&](std::int64_t expert, std::int64_t first, std::int64_t count) {
    if (count == 0) return;
    const at::Tensor own = routed.narrow(0, first, count);
    if (upcasts) {
      result.narrow(0, first, count).copy_(multiply_upcast(own, weight[expert]));
    } else {
      multiply_into(result.narrow(0, first, count), context, own, weight[expert], {});
    }
  });
  return give(stack, result);
}

bool convolution(Stack& stack, Context& context) {
  const at::Tensor& input = tensor_in(stack[0]);
  const at::Tensor& weight = tensor_in(stack[1]);
  const at::Tensor& bias = tensor_in(stack[2]);
  const auto shape = shape_of(input, weight, &stack[3]);
  if (!shape || (bias.defined() && !is_plain_float(bias))) return false;
  return give(stack, convolve(context, *shape, Direction::forward, image_of(input), weight,
                              bias.defined() ? bias.contiguous() : bias));
}

bool convolution_backward(Stack& stack, Context& context) { return backward(stack, context, std::nullopt); }

bool accumulating_convolution_backward(Stack& stack, Context& context, int weight) {
  return context.optimizations.on(Optimization::convolution) &&
         is_plain_float(context.gradients.sum_of(weight)) &&
         run_upcast(stack, 3, [&](Stack& wide) { return backward(wide, context, weight); });
}

}  // namespace baton::cpu
