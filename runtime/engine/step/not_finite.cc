#include "runtime/engine/step/not_finite.h"

#include <ATen/Parallel.h>
#include <ATen/ops/isfinite.h>
#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <span>

namespace baton {

std::int64_t NotFiniteSite::order() const { return forward ? chunk : std::int64_t{INT32_MAX} - chunk; }

NotFinite::NotFinite(std::int64_t step, const NotFiniteSite& first)
    : std::runtime_error(
          fmt::format("step {} has gradients that are not finite, so it was not applied\n"
                      "  first seen by {}\n"
                      "help: lower --lr, add --clip-norm, or look for infinities and NaNs in the data",
                      step, first.what)),
      step_(step),
      order_(first.order()) {}

bool all_finite(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() && !tensor.is_complex()) return true;
  if (!tensor.is_cpu() || tensor.scalar_type() != at::kFloat) return at::isfinite(tensor).all().item<bool>();
  // Only the largest exponent carries into the sign bit. With no branch, the loop is vectorised.
  constexpr std::uint32_t kExponent = 0x7F800000;
  constexpr std::uint32_t kOneInExponent = 0x00800000;
  constexpr std::int64_t kElementsOfAThread = 1 << 17;
  const std::span numbers(tensor.const_data_ptr<float>(), tensor.numel());
  std::atomic<bool> finite = true;
  at::parallel_for(0, tensor.numel(), kElementsOfAThread, [&](std::int64_t begin, std::int64_t end) {
    std::uint32_t carries = 0;
    for (const float number : numbers.subspan(begin, end - begin))
      carries |= (std::bit_cast<std::uint32_t>(number) & kExponent) + kOneInExponent;
    if (carries >> 31U != 0) finite = false;
  });
  return finite;
}

}  // namespace baton
