#include "passes/codegen/decoding.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <cmath>

namespace baton::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::Value;

/// Reads byte by byte, since a group starts at any address.
class GroupReader {
 public:
  GroupReader(Builder& builder, const Elements& group, const Quantization& quantization)
      : b_(builder), group_(group), quantization_(quantization) {}

  Value scale() {
    const Value first = word(quantization_.code_bytes());
    if (quantization_.format == QuantizedFormat::mxfp4) return as_float(shifted(byte(first, 0), 23));
    Value bits = byte(first, 0);
    for (int place = 1; place < 4; ++place)
      bits = b_.create<arith::OrIOp>(bits, shifted(byte(first, place), 8 * place));
    return as_float(bits);
  }

  Value number(Value column, int lane) {
    if (quantization_.format == QuantizedFormat::fp8) return from_fp8(byte(column, lane));
    if (quantization_.format == QuantizedFormat::int8)
      return to_float(b_, b_.create<arith::TruncIOp>(b_.getI8Type(), byte(column, lane)), DType::i8);
    const Value pair = byte(b_.create<arith::ShRUIOp>(column, word(1)), lane / 2);
    return look_up(pair, lane % 2 == 0 ? 4 : 0, values_of(quantization_.format));
  }

 private:
  Value word(std::int64_t value) { return b_.create<arith::ConstantOp>(b_.getI64IntegerAttr(value)); }
  Value real(float value) { return b_.create<arith::ConstantOp>(b_.getF32FloatAttr(value)); }
  Value as_float(Value bits) { return b_.create<arith::BitcastOp>(b_.getF32Type(), bits); }
  Value shifted(Value bits, int by) { return b_.create<arith::ShLIOp>(bits, integer_like(b_, bits, by)); }
  Value masked(Value bits, unsigned mask) {
    return b_.create<arith::AndIOp>(bits, integer_like(b_, bits, mask));
  }
  Value is_below(Value bits, unsigned limit) {
    return b_.create<arith::CmpIOp>(arith::CmpIPredicate::ult, bits, integer_like(b_, bits, limit));
  }

  Value byte(Value first, int offset) {
    return b_.create<arith::ExtUIOp>(b_.getI32Type(), group_.from(first).from(word(offset)).load());
  }

  /// A tree of selects, which needs no table in memory. The code starts at bit `lowest`.
  Value look_up(Value bits, int lowest, std::span<const float> values) {
    if (values.size() == 1) return real(values[0]);
    const std::size_t half = values.size() / 2;
    const Value is_low = is_below(masked(bits, half << lowest), 1);
    const Value low = look_up(bits, lowest, values.first(half));
    return b_.create<arith::SelectOp>(is_low, low, look_up(bits, lowest, values.last(half)));
  }

  /// E4M3 has 3 bits of mantissa and a bias of 7, and its largest code is NaN.
  Value from_fp8(Value code) {
    const Value magnitude = masked(code, 0x7F);
    const Value subnormal = b_.create<arith::MulFOp>(to_float(b_, magnitude, DType::i32), real(0x1p-9F));
    const Value normal = as_float(
        b_.create<arith::AddIOp>(shifted(magnitude, 20), integer_like(b_, code, (127U - 7U) << 23U)));
    const Value finite = b_.create<arith::SelectOp>(is_below(magnitude, 8), subnormal, normal);
    const Value positive = b_.create<arith::SelectOp>(is_below(magnitude, 0x7F), finite, real(NAN));
    return b_.create<arith::SelectOp>(is_below(code, 0x80), positive, b_.create<arith::NegFOp>(positive));
  }

  Builder& b_;
  const Elements& group_;
  const Quantization& quantization_;
};

}  // namespace

Value decode(Builder& b, const Elements& group, const Quantization& quantization, Value column, int lanes) {
  GroupReader reader(b, group, quantization);
  const Value scale = reader.scale();
  Value numbers = b.create<mlir::vector::BroadcastOp>(mlir::VectorType::get(lanes, b.getF32Type()), scale);
  for (int lane = 0; lane < lanes; ++lane) {
    const Value scaled = b.create<arith::MulFOp>(reader.number(column, lane), scale);
    numbers = b.create<mlir::vector::InsertOp>(scaled, numbers, lane);
  }
  return numbers;
}

}  // namespace baton::codegen
