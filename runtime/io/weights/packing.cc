#include "runtime/io/weights/packing.h"

#include <ATen/ceil_div.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/mapped_tensor.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

constexpr float kLargestInt8 = 127;

void write_group(const Quantization& quantization, const std::uint8_t* codes, float scale, std::uint8_t* to) {
  const std::int64_t count = quantization.group;
  if (quantization.has_4_bits()) {
    if (count == 1) to[0] = codes[0] << 4;
    for (std::int64_t pair = 0; pair < count / 2; ++pair)
      to[pair] = (codes[2 * pair] << 4) | codes[(2 * pair) + 1];
  } else {
    std::copy_n(codes, count, to);
  }
  to += quantization.code_bytes();
  if (quantization.format == QuantizedFormat::mxfp4) {
    *to = std::bit_cast<std::uint32_t>(scale) >> 23;
  } else {
    std::memcpy(to, &scale, sizeof scale);
  }
}

/// Returns the block's scale.
float round_block(QuantizedFormat format, std::span<const float> block, std::uint8_t* codes) {
  // Compared as integers, so that a NaN is the largest and spoils the scale.
  std::int32_t bits = 0;
  for (const float each : block) bits = std::max(bits, std::bit_cast<std::int32_t>(std::abs(each)));
  const auto largest = std::bit_cast<float>(bits);
  const float divisor = largest > 0 ? largest : 1;
  if (format == QuantizedFormat::int8) {
    for (const float each : block) *codes++ = std::lrint(each * (kLargestInt8 / divisor));
    return largest / kLargestInt8;
  }
  static const auto kMidpoints = [] {
    const std::span<const float> values = values_of(QuantizedFormat::nf4);
    std::array<float, 15> midpoints{};
    std::ranges::transform(values, values.subspan(1), midpoints.begin(),
                           [](float low, float high) { return (low + high) / 2; });
    return midpoints;
  }();
  std::array<float, Quantization::kNf4Block> shares{};
  std::array<std::int32_t, Quantization::kNf4Block> below{};
  std::ranges::transform(block, shares.begin(), [=](float each) { return each / divisor; });
  for (const float midpoint : kMidpoints) {
    for (std::size_t index = 0; index < shares.size(); ++index)
      below[index] += shares[index] > midpoint ? 1 : 0;
  }
  std::copy_n(below.begin(), block.size(), codes);
  return largest;
}

}  // namespace

void pack(const Quantization& quantization, const std::function<Groups(std::int64_t, std::int64_t)>& groups,
          std::int64_t first, const at::Tensor& into) {
  const std::int64_t each = quantization.group_bytes();
  for_each_piece(into.numel(), [&](std::int64_t done, std::int64_t count) {
    const std::int64_t skipped = (first + done) % each;
    const Groups some = groups((first + done) / each, at::ceil_div(skipped + count, each));
    const at::Tensor bytes = at::empty({std::ssize(some.scales) * each}, at::kByte);
    auto* to = bytes.mutable_data_ptr<std::uint8_t>();
    for (std::int64_t group = 0; group < std::ssize(some.scales); ++group)
      write_group(quantization, &some.codes[group * quantization.group], some.scales[group],
                  to + (group * each));
    into.narrow(0, done, count).copy_(bytes.narrow(0, skipped, count));
  });
}

at::Tensor decode(const Quantization& quantization, const Groups& groups) {
  const float* values = values_of(quantization.format).data();
  const at::Tensor elements = at::empty({std::ssize(groups.codes)}, at::kFloat);
  auto* to = elements.mutable_data_ptr<float>();
  const std::uint8_t* code = groups.codes.data();
  for (const float scale : groups.scales) {
    for (const std::uint8_t* end = code + quantization.group; code < end; ++code)
      *to++ = values[*code] * scale;
  }
  return elements.to(to_torch(quantization.decoded));
}

Groups quantize(const Weight& weight, const std::function<void(std::int64_t, const at::Tensor&)>& read,
                std::int64_t first, std::int64_t count) {
  const auto [format, group, transposed, decoded] = weight.quantization;
  if (!can_quantize(format)) {
    throw UserError(
        fmt::format("'{}' is held in {}, which Baton reads but does not write", weight.name, name_of(format)),
        "leave that weight as the checkpoint has it");
  }
  const std::int64_t block =
      format == QuantizedFormat::nf4 ? Quantization::kNf4Block : weight.type.shape.back().fixed;
  const std::int64_t begin = first * group / block * block;
  const std::int64_t end = std::min(weight.type.elements(0), at::round_up((first + count) * group, block));
  const at::Tensor floats = at::empty({end - begin}, at::kFloat);
  read(begin, floats);
  const std::span elements(floats.const_data_ptr<float>(), end - begin);
  Groups groups{.codes = std::vector<std::uint8_t>(elements.size())};
  for (std::int64_t start = 0; start < std::ssize(elements); start += block) {
    const std::int64_t size = std::min(block, std::ssize(elements) - start);
    groups.scales.insert(groups.scales.end(), size / group,
                         round_block(format, elements.subspan(start, size), &groups.codes[start]));
  }
  const std::int64_t skipped = first - (begin / group);
  groups.codes.erase(groups.codes.begin(), groups.codes.begin() + (skipped * group));
  groups.scales.erase(groups.scales.begin(), groups.scales.begin() + skipped);
  groups.codes.resize(count * group);
  groups.scales.resize(count);
  return groups;
}

WeightSource quantizing(WeightSource plain, const std::vector<Weight>& weights) {
  return [plain = std::move(plain), &weights](int index, std::int64_t first, const at::Tensor& into) {
    const Weight& weight = weights[index];
    if (!asks_for_packed(weight, into)) return plain(index, first, into);
    pack(weight.quantization,
         std::bind_front(quantize, std::cref(weight), std::bind_front(std::cref(plain), index)), first, into);
  };
}

}  // namespace baton
