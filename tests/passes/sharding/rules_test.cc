#include "passes/sharding/rules.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "passes/sharding/pieces.h"
#include "passes/sharding/propagation.h"

namespace baton::sharding {
namespace {

using Sizes = std::vector<std::int64_t>;

class AllThatCanBe final : public Policy {
 public:
  Source source_of(mlir::Value value) const override {
    return value.getDefiningOp() == nullptr ? Source::direct : Source::computed;
  }
  bool follows(mlir::OpOperand& /*use*/) const override { return true; }
  std::optional<Flow> flow_through(ir::OperatorCall call, mlir::Value value,
                                   const Placement& placement) const override {
    return follow(call, value, placement);
  }
};

class ShardingRules : public testing::Test {
 protected:
  ShardingRules() {
    context_.loadDialect<ir::BatonDialect>();
    builder_.setInsertionPointToEnd(&block_);
  }

  mlir::Type type(const std::vector<Size>& shape) {
    return ir::ValueType::get(&context_, TensorType{DType::f32, shape});
  }
  static std::vector<Size> fixed(const Sizes& sizes) { return TensorType::fixed(DType::f32, sizes).shape; }
  mlir::Value input(const std::vector<Size>& shape) {
    return block_.addArgument(type(shape), builder_.getUnknownLoc());
  }
  ir::OperatorCall call(llvm::StringRef name, const std::vector<Argument>& arguments,
                        mlir::ValueRange operands, const std::vector<Size>& result) {
    return ir::build_call(builder_, builder_.getUnknownLoc(), name, arguments, operands, type(result));
  }
  ir::OperatorCall reshape(mlir::Value value, const std::vector<Size>& shape) {
    return call("reshape", {ir::operand(0), ir::sizes(shape)}, value, shape);
  }
  ir::OperatorCall mm(mlir::Value left, mlir::Value right) {
    return call("mm", {ir::operand(0), ir::operand(1)}, {left, right},
                {ir::shape_of(left)[0], ir::shape_of(right)[1]});
  }

 private:
  mlir::MLIRContext context_;
  mlir::Block block_;
  mlir::OpBuilder builder_{&context_};
};

/// For each element in order, the part that holds it.
at::Tensor owners(const Sizes& sizes, const Split& split) {
  Sizes of_period;
  for (const std::int64_t segment : split.segments) {
    for (std::int64_t place = 0; place < segment; ++place)
      of_period.push_back(place / split.chunk_of(segment));
  }
  Sizes along(sizes.size(), 1);
  along[split.axis] = -1;
  return at::tensor(of_period).repeat(sizes[split.axis] / split.period()).view(along).expand(sizes).flatten();
}

TEST_F(ShardingRules, AReshapeLeavesEachElementWithItsPart) {
  const std::vector<Sizes> shapes = {{144},      {2, 72},    {6, 24}, {24, 6},       {6, 4, 6},
                                     {3, 2, 24}, {6, 1, 24}, {9, 16}, {2, 3, 12, 2}, {72, 2}};
  int followed = 0;
  for (const Split& split :
       {Split{1, {24}, 2}, Split{1, {8}, 4}, Split{1, {12, 6, 6}, 3}, Split{0, {6}, 2}, Split{1, {24}, 5}}) {
    for (const Sizes& shape : shapes) {
      ir::OperatorCall view = reshape(input(fixed({6, 24})), fixed(shape));
      const std::optional<Flow> flow = follow(view, view.getOperand(0), Placement::of(split));
      if (!flow) continue;
      ++followed;
      EXPECT_TRUE(owners(shape, flow->results[0].split()).equal(owners({6, 24}, split)));
      EXPECT_EQ(follow(view, view.getResult(0), flow->results[0]).value().operands[0], Placement::of(split));
    }
  }
  EXPECT_GT(followed, 30);
}

TEST_F(ShardingRules, AReshapeMayNotCutAChunk) {
  ir::OperatorCall heads = reshape(input(fixed({6, 24})), fixed({6, 3, 8}));
  EXPECT_FALSE(follow(heads, heads.getOperand(0), Placement::of(Split{1, {24}, 2})));
}

TEST_F(ShardingRules, SamplesAndTokensFollowTheSameRules) {
  const Size length = Size::of({.kind = Factor::Kind::length, .base = {.fixed = 512}});
  const Size width = {.fixed = 8};
  ir::OperatorCall flat = reshape(input({kSampleCount, length, width}), {kSampleCount * length, width});
  EXPECT_EQ(follow(flat, flat.getOperand(0), Placement::along(0, kSampleCount)).value().results[0],
            Placement::along(0, kSampleCount, length));
  EXPECT_EQ(follow(flat, flat.getOperand(0), Placement::along(1, length)).value().results[0],
            Placement::along(0, length));
}

TEST_F(ShardingRules, AProductOverTheShardedAxisIsPartial) {
  ir::OperatorCall product = mm(input(fixed({5, 8})), input(fixed({8, 3})));
  const Placement inner = Placement::of(Split{1, {8}, 2});
  const Flow flow = follow(product, product.getOperand(0), inner).value();
  EXPECT_EQ(flow.operands[1], inner.on(0));
  EXPECT_TRUE(flow.results[0].is_partial());
}

TEST_F(ShardingRules, JoinedSamplesStayApart) {
  const mlir::Value half = input({kSampleCount, {.fixed = 4}});
  ir::OperatorCall both =
      call("cat", {{.kind = Argument::Kind::list, .list = {ir::operand(0), ir::operand(1)}}, ir::integer(0)},
           {half, half}, {2 * kSampleCount, {.fixed = 4}});
  const Placement samples = Placement::along(0, kSampleCount);
  EXPECT_FALSE(follow(both, half, samples));
  EXPECT_EQ(follow_pieces(both, half, samples).value().results[0], samples);
}

TEST_F(ShardingRules, ColumnsPropagateToTheRowsOfTheNextWeight) {
  const mlir::Value data = input(fixed({5, 4}));
  const mlir::Value up = input(fixed({4, 8}));
  const mlir::Value down = input(fixed({8, 4}));
  const mlir::Value hidden = mm(data, up).getResult(0);
  mm(hidden, down);
  const Placement columns = Placement::of(Split{1, {8}, 2});
  const Region region = propagate(up, columns, AllThatCanBe());
  EXPECT_EQ(region.placements.values.lookup(down), columns.on(0));
  EXPECT_TRUE(region.placements.values.lookup(data).is_replicated());
  EXPECT_TRUE(region.obstacles.empty());

  ir::OperatorCall mixing = call("cumsum", {ir::operand(0), ir::integer(1), {}}, hidden, fixed({5, 8}));
  EXPECT_EQ(propagate(up, columns, AllThatCanBe()).obstacles, std::vector{&mixing->getOpOperand(0)});
}

}  // namespace
}  // namespace baton::sharding
