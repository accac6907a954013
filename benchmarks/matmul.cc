// Times the three products of a linear layer on one thread: in Baton, in oneDNN and in LibTorch's BLAS.

#include "runtime/engine/kernels/matmul.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <chrono>

#include "runtime/engine/kernels/buffer.h"
#include "runtime/engine/kernels/tensors.h"

namespace {

using at::Tensor;
using Clock = std::chrono::steady_clock;

double best_seconds(const std::function<void()>& work) {
  constexpr auto kPatience = std::chrono::milliseconds(400);
  // The first call meets fresh memory.
  work();
  Clock::duration best = Clock::duration::max();
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    work();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

void own_product(const Tensor& left, const Tensor& right) {
  const Tensor result = baton::new_floats({left.size(0), right.size(1)});
  baton::multiply(baton::matrix_of(left), baton::matrix_of(right),
                  {baton::mutable_floats_of(result), right.size(1)});
}

void compare(std::int64_t rows, std::int64_t inputs, std::int64_t outputs) {
  const Tensor x = at::randn({rows, inputs});
  const Tensor weight = at::randn({outputs, inputs});
  const Tensor grad = at::randn({rows, outputs});
  const auto rate = [&](const std::function<void()>& work) {
    return 6e-9 * static_cast<double>(rows * inputs * outputs) / best_seconds(work);
  };
  const auto all_three = [&](const auto& product) {
    return rate([&] {
      product(x, weight.t());
      product(grad, weight);
      product(grad.t(), x);
    });
  };
  const auto one_dnn = [&, dnn_x = x.to_mkldnn(), dnn_weight = weight.to_mkldnn(),
                        dnn_grad = grad.to_mkldnn()] {
    at::mkldnn_linear(dnn_x, dnn_weight);
    at::mkldnn_linear_backward_input(x.sizes(), dnn_grad, weight);
    at::mkldnn_linear_backward_weights(dnn_grad, dnn_x, weight, /*bias_defined=*/false);
  };
  fmt::print("| {} x {} x {} | {:.0f} | {:.0f} | {:.0f} |\n", rows, inputs, outputs, all_three(own_product),
             rate(one_dnn), all_three([](const Tensor& left, const Tensor& right) { left.mm(right); }));
}

}  // namespace

int main() {
  at::set_num_threads(1);
  baton::pool_tensor_memory();
  fmt::print("| GFLOP/s for rows x inputs x outputs | Baton | oneDNN | BLAS |\n| --- | --- | --- | --- |\n");
  for (const auto [rows, inputs, outputs] : std::to_array<std::array<std::int64_t, 3>>(
           {{16, 784, 512}, {150, 576, 1536}, {512, 256, 1024}, {2048, 2048, 2048}, {80, 576, 49152}}))
    compare(rows, inputs, outputs);
}
