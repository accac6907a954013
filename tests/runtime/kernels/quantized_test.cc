#include "runtime/engine/kernels/quantized.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "runtime/io/weights/packing.h"

namespace baton {
namespace {

/// Each code occurs, apart from FP8's NaN. Some scales make subnormal numbers in fp16.
Groups all_codes(const Quantization& quantization, std::int64_t count) {
  const std::span<const float> values = values_of(quantization.format);
  Groups groups;
  for (std::size_t code = 0; std::ssize(groups.codes) < count * quantization.group; code += 7) {
    if (!std::isnan(values[code % values.size()])) groups.codes.push_back(code % values.size());
  }
  const float fraction = quantization.format == QuantizedFormat::mxfp4 ? 1 : 0.8371F;
  for (int group = 0; group < count; ++group) groups.scales.push_back(std::ldexp(fraction, -(group % 22)));
  return groups;
}

TEST(Quantized, EveryKernelDecodesAsTheReaderDoes) {
  using enum QuantizedFormat;
  for (const QuantizedFormat format : {nf4, fp4, mxfp4, fp8, int8}) {
    for (const std::int64_t group : {1, 8, 16, 128}) {
      for (const DType decoded : {DType::f32, DType::bf16, DType::f16}) {
        const Quantization quantization{format, group, false, decoded};
        Groups groups = all_codes(quantization, 300);
        const at::Tensor packed = at::empty({2, 50, 3, quantization.group_bytes()}, at::kByte);
        pack(quantization, [&](auto... /*all*/) { return groups; }, 0, packed.view(-1));
        const at::Tensor expected = decode(quantization, groups).view({2, 50, -1}).to(at::kFloat);
        for (const Decode& kernel : {Decode(), Decode(dequantize_portably)})
          EXPECT_TRUE(dequantize(packed, quantization, at::kFloat, kernel).equal(expected))
              << name_of(format) << group;
      }
    }
  }
}

TEST(Quantized, Fp8HasLibTorchsValues) {
  const std::span<const float> values = values_of(QuantizedFormat::fp8);
  const at::Tensor expected = at::arange(256).to(at::kByte).view(at::kFloat8_e4m3fn).to(at::kFloat);
  EXPECT_TRUE(at::tensor(at::ArrayRef(values.data(), values.size())).allclose(expected, 0, 0, true));
}

}  // namespace
}  // namespace baton
