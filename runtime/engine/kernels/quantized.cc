// `baton::quantized_mm`: a matmul by a packed weight.

#include "runtime/engine/kernels/quantized.h"

#include <ATen/ATen.h>
#include <torch/library.h>

#include <bit>
#include <cstring>

#include "runtime/engine/kernels/experts.h"
#include "runtime/engine/kernels/half_product.h"
#include "runtime/engine/kernels/matmul.h"
#include "runtime/engine/kernels/simd.h"
#include "runtime/engine/kernels/tensors.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using at::Tensor;
using simd::Floats;
using simd::Words;
using std::int64_t;

/// A multiple of every group. A decoded block stays in the second-level cache until it is multiplied.
constexpr int64_t kBlockDepth = 256;
/// The elements of a whole matrix that exist in float32 at once.
constexpr int64_t kMostDecodedAtOnce = 1 << 24;

BATON_INLINE inline Floats rounded(Floats values, DType dtype) {
  if (!is_half(dtype)) return values;
  const std::uint32_t dropped = dtype == DType::bf16 ? 16 : 13;
  const auto bits = __builtin_bit_cast(Words, values);
  const Words nearest = (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1U)) >> dropped << dropped;
  if (dtype == DType::bf16) return __builtin_bit_cast(Floats, nearest);
  // The last bit of 0.75 is worth that of a subnormal fp16.
  return __builtin_elementwise_abs(values) < 0x1p-14F ? (values + 0.75F) - 0.75F
                                                      : __builtin_bit_cast(Floats, nearest);
}

BATON_INLINE inline Floats from_fp8(Words codes) {
  const Words magnitude = codes & 0x7FU;
  const Floats subnormal =
      __builtin_convertvector(__builtin_bit_cast(simd::Ints, magnitude), Floats) * 0x1p-9F;
  const Words bits =
      magnitude < 8U ? __builtin_bit_cast(Words, subnormal) : (magnitude << 20U) + (120U << 23U);
  return __builtin_bit_cast(Floats,
                            magnitude == 0x7FU ? Words(0x7FC00000U) : bits | ((codes & 0x80U) << 24U));
}

/// Decodes groups into float32 numbers that `computed` can hold.
struct Decoder {
  Quantization quantization;
  DType computed;
  const float* values = values_of(quantization.format).data();

  BATON_INLINE Floats scaled(Floats numbers, float scale) const {
    const Floats decoded = rounded(numbers * scale, quantization.decoded);
    return computed == quantization.decoded ? decoded : rounded(decoded, computed);
  }

  BATON_INLINE void decode_group(const std::uint8_t* codes, float* to) const {
    const int64_t count = quantization.group;
    float scale = std::bit_cast<float>(std::uint32_t{codes[quantization.code_bytes()]} << 23);
    if (quantization.format != QuantizedFormat::mxfp4)
      std::memcpy(&scale, codes + quantization.code_bytes(), sizeof scale);
    if (count < simd::lanes) {
      Floats numbers{};
      for (int64_t i = 0; i < count; ++i)
        numbers[i] =
            values[quantization.has_4_bits() ? (codes[i / 2] >> (i % 2 == 0 ? 4 : 0)) & 15 : codes[i]];
      simd::store(to, scaled(numbers, scale), count);
    } else if (quantization.has_4_bits()) {
      const Floats table = scaled(simd::load(values), scale);
      const simd::Ints shifts = ((simd::lane_numbers() & 1) ^ 1) * 4;
      for (int64_t i = 0; i < count; i += simd::lanes) {
        const auto bytes = simd::load_exactly<simd::lanes / 2>(codes + (i / 2));
        const auto twice =
            __builtin_shufflevector(bytes, bytes, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7);
        simd::store(to + i,
                    __builtin_shufflevector(table, __builtin_convertvector(twice, simd::Ints) >> shifts));
      }
    } else {
      for (int64_t i = 0; i < count; i += simd::lanes) {
        const auto words = __builtin_convertvector(simd::load_exactly<simd::lanes>(codes + i), Words);
        const simd::Ints integers = __builtin_bit_cast(simd::Ints, words << 24U) >> 24;
        simd::store(to + i, scaled(quantization.format == QuantizedFormat::fp8
                                       ? from_fp8(words)
                                       : __builtin_convertvector(integers, Floats),
                                   scale));
      }
    }
  }

  /// `packed` is some rows and groups of one matrix.
  Matrix decode(const Tensor& packed, float* to, int64_t row_stride) const {
    const int64_t groups = packed.size(1);
    const int64_t stride = packed.stride(0);
    simd::for_items(packed.size(0), groups * quantization.group,
                    [=, *this, bytes = packed.const_data_ptr<std::uint8_t>()](int64_t row) BATON_INLINE {
                      for (int64_t group = 0; group < groups; ++group)
                        decode_group(bytes + (row * stride) + (group * quantization.group_bytes()),
                                     to + (row * row_stride) + (group * quantization.group));
                    });
    return {to, packed.size(0), groups * quantization.group, row_stride};
  }
};

/// Calls `decode` with a few rows of all the matrices at a time.
Tensor decoded_in_parts(const Tensor& packed, int64_t group, c10::ScalarType dtype, const auto& decode) {
  const Tensor rows = packed.flatten(0, -3);
  const Tensor all = at::empty({rows.size(0), rows.size(1) * group}, packed.options().dtype(dtype));
  const int64_t step = std::max<int64_t>(1, kMostDecodedAtOnce / all.size(1));
  for (int64_t first = 0; first < all.size(0); first += step)
    all.slice(0, first, first + step).copy_(decode(rows.slice(0, first, first + step)));
  return all.unflatten(0, packed.sizes().slice(0, packed.dim() - 2));
}

Tensor decoded_matrices(const Tensor& packed, const Quantization& quantization, c10::ScalarType dtype,
                        const Decode& decode) {
  if (Tensor decoded = decode ? decode(packed, quantization, dtype) : Tensor(); decoded.defined())
    return decoded;
  if (!packed.is_cpu()) return dequantize_portably(packed, quantization, dtype);
  return decoded_in_parts(packed, quantization.group, dtype, [&](const Tensor& rows) {
    const Tensor floats = new_floats({rows.size(0), rows.size(1) * quantization.group});
    Decoder{quantization, quantization.decoded}.decode(rows, mutable_floats_of(floats), floats.size(1));
    return floats;
  });
}

/// What each byte stands for: one number, or two.
Tensor values_by_byte(const Quantization& quantization, c10::Device device) {
  const std::span<const float> values = values_of(quantization.format);
  const Tensor each = at::tensor(at::ArrayRef(values.data(), values.size()));
  return (quantization.has_4_bits() ? at::cartesian_prod({each, each}) : each.unsqueeze(1)).to(device);
}

Tensor multiply_decoding(const Tensor& input, const Tensor& packed, const Tensor& bias,
                         const Decoder& decoder, bool transposes) {
  const int64_t group = decoder.quantization.group;
  const int64_t columns = transposes ? packed.size(0) : packed.size(1) * group;
  return multiply_in_float32(
      input, columns, bias, [&](const Matrix& left, int64_t first, int64_t count, const Output& sum) {
        // An odd number of cache lines spreads the rows over the cache.
        const int64_t stride = (divide_up(transposes ? kBlockDepth : count, simd::lanes) | 1) * simd::lanes;
        const Buffer room((transposes ? count : kBlockDepth) * stride);
        for (int64_t depth = 0; depth < left.columns; depth += kBlockDepth) {
          const std::array<int64_t, 2> along = {depth, depth + kBlockDepth};
          const std::array<int64_t, 2> across = {first, first + count};
          const auto [rows, elements] = transposes ? std::pair(across, along) : std::pair(along, across);
          const Matrix block = decoder.decode(
              packed.slice(0, rows[0], rows[1]).slice(1, elements[0] / group, elements[1] / group),
              room.data(), stride);
          multiply(left.column_block(depth, kBlockDepth), transposes ? block.transposed() : block,
                   depth == 0 ? sum : Output{sum.data, sum.row_stride, nullptr, true});
        }
      });
}

Tensor multiply_packed(const Tensor& input, const Tensor& packed, const Tensor& bias,
                       const Quantization& quantization, bool transposes, const Decode& decode) {
  if (!decode && (is_plain_float(input) || lacks_half_instructions(input, input)))
    return multiply_decoding(input, packed, bias, {quantization, from_torch(input.scalar_type()).value()},
                             transposes);
  const Tensor matrix = decoded_matrices(packed, quantization, input.scalar_type(), decode);
  const Tensor right = transposes ? matrix.t() : matrix;
  return bias.defined() ? at::addmm(bias, input, right) : input.mm(right);
}

Tensor multiply_each(const Decode& decode, const Tensor& input, const Tensor& packed,
                     const std::optional<Tensor>& bias, const std::optional<Tensor>& loads,
                     std::string_view format, int64_t group, std::string_view decoded, bool transposes) {
  const Quantization quantization{format_named(format), group, false, dtype_named(decoded).value()};
  TORCH_CHECK(quantization && group > 0 && Quantization::kLargestGroup % group == 0 &&
                  packed.is_contiguous() && packed.dim() == (loads ? 4 : 3) &&
                  packed.size(-1) == quantization.group_bytes() &&
                  input.size(1) == (transposes ? packed.size(-2) * group : packed.size(-3)),
              "the packed weight does not fit");
  if (!loads)
    return multiply_packed(input, packed, bias ? bias->contiguous() : Tensor(), quantization, transposes,
                           decode);
  const Tensor result =
      input.new_empty({input.size(0), transposes ? packed.size(1) : packed.size(2) * group});
  for_each_expert(loads->cpu(), [&](int64_t expert, int64_t first, int64_t count) {
    if (count > 0)
      result.narrow(0, first, count)
          .copy_(multiply_packed(input.narrow(0, first, count), packed[expert], {}, quantization, transposes,
                                 decode));
  });
  return result;
}

Tensor quantized_mm(const Tensor& input, const Tensor& packed, const std::optional<Tensor>& bias,
                    const std::optional<Tensor>& loads, std::string_view format, int64_t group,
                    std::string_view decoded, bool transposes) {
  return multiply_each({}, input, packed, bias, loads, format, group, decoded, transposes);
}

}  // namespace

Tensor quantized_mm_by(const Decode& decode, const torch::jit::Stack& arguments) {
  return multiply_each(decode, arguments[0].toTensor(), arguments[1].toTensor(),
                       arguments[2].toOptional<Tensor>(), arguments[3].toOptional<Tensor>(),
                       arguments[4].toStringView(), arguments[5].toInt(), arguments[6].toStringView(),
                       arguments[7].toBool());
}

Tensor dequantize(const Tensor& packed, const Quantization& quantization, c10::ScalarType dtype,
                  const Decode& decode) {
  const Tensor matrices = decoded_matrices(packed, quantization, dtype, decode);
  return quantization.transposed ? matrices.mT() : matrices;
}

Tensor dequantize_portably(const Tensor& packed, const Quantization& quantization, c10::ScalarType dtype) {
  return decoded_in_parts(packed, quantization.group, dtype, [&](const Tensor& rows) {
    const Tensor groups = rows.flatten(0, 1);
    const Tensor bytes = groups.slice(1, quantization.code_bytes());
    const Tensor scales = quantization.format == QuantizedFormat::mxfp4
                              ? bytes.to(at::kInt).bitwise_left_shift(23)
                              : bytes.clone(at::MemoryFormat::Contiguous);
    return values_by_byte(quantization, packed.device())
        .index_select(0, groups.slice(1, 0, quantization.code_bytes()).to(at::kInt).flatten())
        .view({groups.size(0), -1})
        .slice(1, 0, quantization.group)
        .mul_(scales.view(at::kFloat))
        .to(to_torch(quantization.decoded))
        .reshape({rows.size(0), -1});
  });
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "quantized_mm(Tensor input, Tensor packed, Tensor? bias, Tensor? loads, str format, int group, "
      "str decoded, bool transposes) -> Tensor");
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) { library.impl("quantized_mm", quantized_mm); }

}  // namespace baton
