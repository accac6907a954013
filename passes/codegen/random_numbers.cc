#include "passes/codegen/random_numbers.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <cmath>

#include "runtime/program/random_numbers.h"

namespace baton::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::Value;

/// Gives the functions of runtime/program/random_numbers.h the operators that they are written in.
struct Word {
  Builder& b;
  Value value;

  Word operator^(const Word& other) const { return {b, b.create<arith::XOrIOp>(value, other.value)}; }
  Word operator+(std::uint64_t number) const { return with<arith::AddIOp>(number); }
  Word operator*(std::uint64_t number) const { return with<arith::MulIOp>(number); }
  Word operator>>(unsigned bits) const { return with<arith::ShRUIOp>(bits); }

  template <typename Op>
  Word with(std::uint64_t number) const {
    return {b, b.create<Op>(value, integer_like(b, value, number))};
  }
};

}  // namespace

RowKey row_key(Builder& b, Value step_state, Value operation, Value row) {
  const Word stream{b, integer_like(b, row, 0)};
  const Word key = absorb(absorb(absorb(Word{b, step_state}, Word{b, operation}), stream), Word{b, row});
  return {b.create<arith::TruncIOp>(b.getI32Type(), key.value),
          b.create<arith::TruncIOp>(b.getI32Type(), (key >> 32U).value)};
}

Value uniform_at(Builder& b, Value counter, Value high) {
  const Word digits = scramble(scramble(Word{b, counter}) ^ Word{b, high}) >> (32U - kDrawnDigits);
  const Value whole = b.create<arith::SIToFPOp>(shaped_like(counter, b.getF32Type()), digits.value);
  return b.create<arith::MulFOp>(whole, number_like(b, whole, std::ldexp(1.0, -kDrawnDigits)));
}

}  // namespace baton::codegen
