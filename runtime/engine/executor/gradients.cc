#include "runtime/engine/executor/gradients.h"

#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "runtime/engine/gpu/head.h"
#include "runtime/engine/kernels/experts.h"
#include "runtime/engine/kernels/filter_gradient.h"
#include "runtime/engine/kernels/half_product.h"
#include "runtime/engine/kernels/matmul.h"
#include "runtime/engine/kernels/pointwise.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton {
namespace {

/// From this depth on, the arithmetic hides the pass over the gradient.
constexpr std::int64_t kEnoughDepth = 192;

/// In float32.
at::Tensor joined(const std::vector<at::Tensor>& parts) {
  const at::Tensor whole = parts.size() == 1 ? parts[0] : at::cat(parts);
  return whole.scalar_type() == at::kFloat ? whole : whole.to(at::kFloat);
}

/// On a CPU, LibTorch would first make a float32 copy of all of a half-precision part.
void add_upcast(const at::Tensor& sum, const at::Tensor& part) {
  constexpr std::int64_t kElementsAtOnce = 1 << 16;
  if (!sum.is_cpu() || sum.dtype() == part.dtype() || !part.is_contiguous()) {
    sum.add_(part);
    return;
  }
  for (std::int64_t first = 0; first < sum.numel(); first += kElementsAtOnce)
    sum.view(-1)
        .slice(0, first, first + kElementsAtOnce)
        .add_(part.view(-1).slice(0, first, first + kElementsAtOnce));
}

}  // namespace

void Gradients::begin_step() {
  started_.assign(weights_.gradients.size(), false);
  waiting_.assign(weights_.gradients.size(), {});
}

const at::Tensor& Gradients::sum_of(int weight) {
  if (weights_.mover != nullptr) weights_.mover->open_gradients(weight);
  return weights_.gradients.at(weight);
}

bool Gradients::start(int weight) {
  const bool started = started_.at(weight);
  started_[weight] = true;
  return started;
}

void Gradients::add(int weight, const at::Tensor& part) {
  const at::Tensor& sum = sum_of(weight);
  if (optimizations_.on(Optimization::pointwise) && is_plain_float(sum) && is_plain_float(part) &&
      lie_alike(sum, part)) {
    pointwise::accumulate(sum, part, start(weight));
  } else if (start(weight)) {
    add_upcast(sum, part);
  } else {
    sum.copy_(part);
  }
}

void Gradients::add_product(int weight, const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor& sum = sum_of(weight);
  const bool upcasts = optimizations_.on(Optimization::matmul) && lacks_half_instructions(a, b);
  if (optimizations_.on(Optimization::matmul) && is_plain_float(sum) &&
      (upcasts || (is_plain_float(a) && is_plain_float(b)))) {
    enqueue(weight, std::nullopt, a.t(), b);
  } else if (upcasts) {
    add(weight, multiply_upcast(a, b).view_as(sum));
  } else if (sum.dtype() != a.dtype() && (!as_gpu_ || sum.scalar_type() != at::kFloat)) {
    add(weight, a.mm(b).view_as(sum));
  } else {
    multiply_into(sum.view({a.size(0), b.size(1)}), a, b, start(weight) ? 1 : 0);
  }
}

void Gradients::add_expert_products(int weight, const at::Tensor& left, const at::Tensor& right,
                                    const at::Tensor& loads) {
  const at::Tensor sums = sum_of(weight).view({loads.size(0), left.size(1), right.size(1)});
  const bool adds = start(weight);
  for_each_expert(loads, [&](std::int64_t expert, std::int64_t first, std::int64_t count) {
    const at::Tensor sum = sums[expert];
    const at::Tensor a = left.narrow(0, first, count).t();
    const at::Tensor b = right.narrow(0, first, count);
    if (count == 0) {
      if (!adds) sum.zero_();
    } else if (optimizations_.on(Optimization::matmul) && is_plain_float(sum) &&
               (is_plain_float(a) || lacks_half_instructions(a, b))) {
      multiply(matrix_of(a.to(at::kFloat)), matrix_of(b.to(at::kFloat)),
               {mutable_floats_of(sum), b.size(1), nullptr, adds});
    } else if (sum.dtype() == a.dtype() || (as_gpu_ && sum.scalar_type() == at::kFloat)) {
      multiply_into(sum, a, b, adds ? 1 : 0);
    } else if (adds) {
      add_upcast(sum, a.mm(b));
    } else {
      sum.copy_(a.mm(b));
    }
  });
}

void Gradients::add_filters(int weight, const ConvolutionShape& shape, const at::Tensor& input,
                            const at::Tensor& grad) {
  enqueue(weight, shape, input, grad);
}

const at::Tensor& Gradients::open(int weight) {
  const at::Tensor& sum = sum_of(weight);
  return start(weight) ? sum : sum.zero_();
}

void Gradients::add_rows(int weight, const at::Tensor& indices, const at::Tensor& rows,
                         std::int64_t skipped) {
  const at::Tensor& sum = open(weight);
  const at::Tensor places = indices.to(at::kLong).contiguous();
  if (as_gpu_) {
    const at::Tensor kept = skipped < 0 ? rows : rows.masked_fill(places.eq(skipped).unsqueeze(-1), 0);
    sum.view({-1, rows.size(-1)}).index_add_(0, places.view(-1), kept.reshape({-1, rows.size(-1)}));
    return;
  }
  const at::Tensor parts = rows.contiguous();
  const std::int64_t width = rows.size(-1);
  const std::int64_t count = sum.numel() / width;
  const float* from = floats_of(parts);
  for (const std::int64_t place : std::span(places.const_data_ptr<std::int64_t>(), places.numel())) {
    if (place < 0 || place >= count)
      throw std::out_of_range(fmt::format("there is no row {} among {}", place, count));
    float* to = mutable_floats_of(sum) + (place * width);
    if (place != skipped) std::transform(from, from + width, to, to, std::plus());
    from += width;
  }
}

void Gradients::enqueue(int weight, const std::optional<ConvolutionShape>& shape, const at::Tensor& left,
                        const at::Tensor& right) {
  Waiting& waiting = waiting_.at(weight);
  // A tied weight may be used in several shapes.
  if (!waiting.lefts.empty() && (waiting.shape != shape || waiting.lefts[0].size(1) != left.size(1)))
    flush(weight);
  waiting.shape = shape;
  waiting.lefts.push_back(left);
  waiting.rights.push_back(right);
  waiting.depth += left.size(0) * (shape ? shape->window.output_pixels() : 1);
  waiting.elements += left.numel() + right.numel();
  // Memory that LibTorch does not own, such as a message's, may be used again after this call.
  const bool can_wait =
      optimizations_.on(Optimization::batching) && left.storage().resizable() && right.storage().resizable();
  if (!can_wait || waiting.depth >= kEnoughDepth || waiting.elements >= sum_of(weight).numel()) flush(weight);
}

void Gradients::flush(int weight) {
  const Waiting waiting = std::exchange(waiting_.at(weight), {});
  if (waiting.lefts.empty()) return;
  const at::Tensor left = joined(waiting.lefts);
  const at::Tensor right = joined(waiting.rights);
  float* sum = mutable_floats_of(sum_of(weight));
  if (waiting.shape) {
    filter_gradient(*waiting.shape, left.size(0), floats_of(as_image(left)), floats_of(as_image(right)), sum,
                    start(weight));
  } else {
    multiply(matrix_of(left).transposed(), matrix_of(right), {sum, right.size(1), nullptr, start(weight)});
  }
}

void Gradients::finish(int weight) {
  flush(weight);
  // A sharded gradient that is not open now may be opened again for the rest of its unit, with any contents.
  if (weights_.gradients[weight].defined() && !start(weight)) weights_.gradients[weight].zero_();
}

}  // namespace baton
