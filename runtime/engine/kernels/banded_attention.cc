// `baton::banded_attention`: attention that is told what its mask means. `Attention` describes the operands.

#include <ATen/OpMathType.h>
#include <ATen/core/stack.h>
#include <torch/library.h>

#include "runtime/engine/kernels/attention.h"
#include "runtime/engine/kernels/portable_attention.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using at::Tensor;
using torch::jit::Stack;

constexpr std::size_t kArguments = 15;

Attention pop_attention(Stack& stack) {
  const Stack given = torch::jit::pop(stack, kArguments);
  const auto tensor = [&](int index) { return given[index].isTensor() ? given[index].toTensor() : Tensor(); };
  return {tensor(0),         tensor(1),         tensor(2),         tensor(3),         tensor(4),
          tensor(5),         tensor(6),         tensor(7),         tensor(8),         tensor(9),
          given[10].toInt(), given[11].toInt(), given[12].toInt(), given[13].toInt(), given[14].toDouble()};
}

/// A part of the sequences may have no token.
bool is_empty(const Attention& attention) {
  return attention.query.numel() == 0 || attention.key.numel() == 0;
}

/// In the type that sums are taken in.
Attention widened(Attention attention) {
  for (Tensor* each :
       {&attention.query, &attention.key, &attention.value, &attention.mask, &attention.keep}) {
    if (each->defined()) *each = each->to(at::toOpMathType(each->scalar_type()));
  }
  return attention;
}

/// As the tiled kernels take it, if they can.
Attention for_tiles(const Attention& attention) {
  return attention.query.is_cpu() && !attention.is_plain() ? widened(attention) : attention;
}

/// The compiler gives other devices and float64 only masks, dropout and causality.
Tensor probabilities_of(const Attention& attention) {
  TORCH_CHECK(!attention.visible.defined() && !attention.query_groups.defined() &&
                  !attention.query_places.defined() && attention.behind == kNoBound &&
                  attention.ahead % kNoBound == 0,
              "only a CPU runs attention over bands and packed rows");
  return attention_probabilities(attention.query, attention.key, attention.mask, attention.ahead == 0,
                                 attention.scale);
}

Tensor kept(const Tensor& pairs, const Attention& attention) {
  return attention.keep.defined() ? pairs * attention.keep : pairs;
}

/// Calls `visit` with a few rows at a time, so that their scores stay small, and joins its results.
template <std::size_t Count>
std::array<Tensor, Count> in_blocks_of_rows(const Attention& attention, const auto& visit) {
  const Tensor& query = attention.query;
  const std::int64_t scores =
      std::max<std::int64_t>(1, query.size(1) * query.size(2) * attention.key.size(2));
  const std::int64_t step = std::max<std::int64_t>(1, kMostAttentionScores / scores);
  std::array<std::vector<Tensor>, Count> parts;
  for (std::int64_t first = 0; first == 0 || first < query.size(0); first += step) {
    const auto rows_of = [&](const Tensor& all) {
      return all.defined() && all.size(0) > 1 ? all.slice(0, first, first + step) : all;
    };
    Attention block = attention;
    for (Tensor* each : {&block.query, &block.key, &block.value, &block.mask, &block.keep})
      *each = rows_of(*each);
    const std::array<Tensor, Count> results = visit(widened(block), rows_of);
    for (std::size_t index = 0; index < Count; ++index)
      parts[index].push_back(results[index].to(query.scalar_type()));
  }
  std::array<Tensor, Count> joined;
  std::ranges::transform(parts, joined.begin(),
                         [](const auto& each) { return each.size() == 1 ? each[0] : at::cat(each); });
  return joined;
}

void forward(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const Attention given = pop_attention(*stack);
  if (is_empty(given)) return torch::jit::push(*stack, at::zeros_like(given.query));
  if (const Attention wide = for_tiles(given); wide.is_plain()) {
    stack->emplace_back(std::get<0>(tiled_attention(wide)).to(given.query.scalar_type()));
    return;
  }
  stack->emplace_back(in_blocks_of_rows<1>(given, [](const Attention& block, const auto& /*rows_of*/) {
    return std::array{kept(probabilities_of(block), block).matmul(block.value)};
  })[0]);
}

std::array<Tensor, 3> portable_backward(const Attention& attention, const Tensor& grad) {
  const Tensor probabilities = probabilities_of(attention);
  const Tensor weighted = kept(grad.matmul(attention.value.mT()), attention).mul_(probabilities);
  const Tensor scores = (weighted - (probabilities * weighted.sum(-1, true))).mul_(attention.scale);
  return {scores.matmul(attention.key), scores.mT().matmul(attention.query),
          kept(probabilities, attention).mT().matmul(grad)};
}

void backward(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const Attention given = pop_attention(*stack);
  const Tensor grad = torch::jit::pop(*stack).toTensor();
  if (is_empty(given))
    return torch::jit::push(*stack, at::zeros_like(grad), at::zeros_like(given.key),
                            at::zeros_like(given.value));
  const Attention wide = for_tiles(given);
  const auto of_block = [&](const Attention& block, const auto& rows_of) {
    return portable_backward(block, rows_of(grad).to(block.query.scalar_type()));
  };
  for (const Tensor& result :
       wide.is_plain() ? tiled_attention_backward(wide, grad) : in_blocks_of_rows<3>(given, of_block))
    stack->emplace_back(result.to(grad.scalar_type()));
}

/// For CPUs, which need no layout and get no dropout here.
Attention pop_flash(Stack& stack) {
  constexpr std::size_t kForGpus = 4;
  constexpr std::ptrdiff_t kAfterValue = 10;
  torch::jit::drop(stack, kForGpus);
  stack.insert(stack.end() - kAfterValue, 2, c10::IValue());
  return pop_attention(stack);
}

void flash_forward(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const Attention given = pop_flash(*stack);
  const Tensor& query = given.query;
  const Attention wide = for_tiles(given);
  TORCH_CHECK(wide.is_plain() || is_empty(given));
  const auto [out, logsumexp] = wide.is_plain()
                                    ? tiled_attention(wide)
                                    : std::tuple(at::zeros_like(query), at::zeros(query.sizes().slice(0, 3)));
  torch::jit::push(*stack, out.to(query.scalar_type()), logsumexp);
}

void flash_backward(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const Attention given = pop_flash(*stack);
  const Stack saved = torch::jit::pop(*stack, 3);
  const Attention wide = for_tiles(given);
  for (const Tensor& result :
       wide.is_plain()
           ? tiled_attention_backward(wide, saved[0].toTensor(), saved[1].toTensor(), saved[2].toTensor())
           : std::array{at::zeros_like(given.query), at::zeros_like(given.key), at::zeros_like(given.value)})
    stack->emplace_back(result.to(given.query.scalar_type()));
}

void meta_forward(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const Tensor query = pop_attention(*stack).query;
  stack->emplace_back(at::empty(query.sizes(), query.options()));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(baton, library) {
  const std::string operands =
      "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? keep, Tensor? visible, Tensor? "
      "query_groups, "
      "Tensor? key_groups, Tensor? query_places, Tensor? key_places, int queries, int keys, int behind, int "
      "ahead, "
      "float scale";
  library.def(("banded_attention(" + operands + ") -> Tensor").c_str());
  library.def(
      ("banded_attention_backward(Tensor grad, " + operands + ") -> (Tensor, Tensor, Tensor)").c_str());

  // These keep the logsumexp for the backward pass. For GPUs the executor runs them itself. Calls with one
  // `layout` see the same keys, and -1 is a band alone. `draw` numbers the dropout, which `is_split` makes
  // differ between the parts.
  const std::string flash =
      "Tensor query, Tensor key, Tensor value, Tensor? visible, Tensor? query_groups, Tensor? key_groups, "
      "Tensor? query_places, Tensor? key_places, int queries, int keys, int behind, int ahead, float scale, "
      "int layout, float dropout, int draw, bool is_split";
  library.def(("flash_attention(" + flash + ") -> (Tensor, Tensor)").c_str());
  library.def(("flash_attention_backward(Tensor grad, Tensor out, Tensor logsumexp, " + flash +
               ") -> (Tensor, Tensor, Tensor)")
                  .c_str());
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) {
  library.impl("banded_attention", torch::CppFunction::makeFromBoxedFunction<forward>());
  library.impl("banded_attention_backward", torch::CppFunction::makeFromBoxedFunction<backward>());
}

TORCH_LIBRARY_IMPL(baton, CPU, library) {
  library.impl("flash_attention", torch::CppFunction::makeFromBoxedFunction<flash_forward>());
  library.impl("flash_attention_backward", torch::CppFunction::makeFromBoxedFunction<flash_backward>());
}

TORCH_LIBRARY_IMPL(baton, Meta, library) {
  library.impl("banded_attention", torch::CppFunction::makeFromBoxedFunction<meta_forward>());
}

}  // namespace baton
