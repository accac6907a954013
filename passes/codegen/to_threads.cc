#include "passes/codegen/to_threads.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <bit>
#include <map>

#include "passes/codegen/arithmetic.h"
#include "passes/codegen/decoding.h"
#include "passes/codegen/elements.h"
#include "passes/codegen/random_numbers.h"

namespace baton::codegen {
namespace {

namespace arith = mlir::arith;
namespace scf = mlir::scf;
using mlir::Value;
using operators::Node;
using Kind = Node::Kind;
using Values = llvm::SmallVector<Value>;

constexpr int kWarp = 32;
constexpr int kThreadsOfMap = 256;
constexpr int kMostThreads = 512;

class KernelBuilder {
 public:
  KernelBuilder(Builder& builder, const KernelSource& source, const GpuKernel& kernel, mlir::ValueRange words)
      : b_(builder),
        source_(source),
        kernel_(kernel),
        nodes_(source.expression.nodes()),
        levels_(reduction_levels(nodes_)),
        block_(words[0]),
        sizes_(words.slice(1, source.axes)),
        columns_(source.columns.is_fixed() ? word(source.columns.fixed) : words[1 + source.axes]),
        operand_words_(words.drop_front(2 + source.axes)) {}

  /// The block goes along its row once for each level of reductions, and once more to write.
  void build_for_one_row() {
    enter_row(block_);
    for (int level = 1; level <= std::ranges::max(levels_); ++level) {
      reduce(level);
      compute_per_row(level);
    }
    for_threads([&](Value thread) {
      along_row(thread, {}, [&](Value column, mlir::ValueRange) {
        write_columns(column);
        return Values();
      });
      write_per_row(thread);
    });
  }

  /// Each thread takes one vector.
  void build_for_all_rows() {
    const Value vectors = b_.createOrFold<arith::DivUIOp>(columns_, word(kernel_.lanes));
    Value all = vectors;
    for (const Value size : sizes_) all = multiply(all, size);
    for_threads([&](Value thread) {
      const Value item = add(multiply(block_, word(kernel_.threads)), thread);
      only_if(b_.create<arith::CmpIOp>(arith::CmpIPredicate::ult, item, all), [&] {
        const Value vector = sizes_.empty() ? item : b_.create<arith::RemUIOp>(item, vectors);
        enter_row(b_.create<arith::DivUIOp>(item, vectors));
        write_columns(multiply(vector, word(kernel_.lanes)));
        write_per_row(vector);
      });
    });
  }

 private:
  using Known = std::map<int, Value>;

  Value word(std::int64_t number) { return b_.create<arith::ConstantOp>(b_.getI64IntegerAttr(number)); }
  Value add(Value left, Value right) { return b_.createOrFold<arith::AddIOp>(left, right); }
  Value multiply(Value left, Value right) { return b_.createOrFold<arith::MulIOp>(left, right); }
  Value number(double value) {
    return b_.create<arith::ConstantOp>(b_.getF32FloatAttr(static_cast<float>(value)));
  }
  Value spread(Value value) {
    if (mlir::isa<mlir::VectorType>(value.getType())) return value;
    return b_.create<mlir::vector::BroadcastOp>(mlir::VectorType::get(kernel_.lanes, value.getType()), value);
  }

  void only_if(Value condition, llvm::function_ref<void()> body) {
    const mlir::OpBuilder::InsertionGuard guard(b_);
    b_.setInsertionPointToStart(b_.create<scf::IfOp>(condition, /*withElseRegion=*/false).thenBlock());
    body();
  }

  scf::ParallelOp for_threads(llvm::function_ref<void(Value)> body, mlir::ValueRange neutrals = {}) {
    const auto index = [&](int value) -> Value { return b_.create<arith::ConstantIndexOp>(value); };
    const Values bounds = {index(0), index(kernel_.threads), index(1)};
    auto threads = b_.create<scf::ParallelOp>(bounds[0], bounds[1], bounds[2], neutrals);
    const mlir::OpBuilder::InsertionGuard guard(b_);
    b_.setInsertionPointToStart(threads.getBody());
    body(b_.create<arith::IndexCastOp>(b_.getI64Type(), threads.getInductionVars()[0]));
    return threads;
  }

  Values along_row(Value thread, mlir::ValueRange initial,
                   llvm::function_ref<Values(Value, mlir::ValueRange)> body) {
    const Values bounds = {multiply(thread, word(kernel_.lanes)),
                           word(std::int64_t{kernel_.threads} * kernel_.lanes)};
    auto loop = b_.create<scf::ForOp>(bounds[0], columns_, bounds[1], initial);
    const mlir::OpBuilder::InsertionGuard guard(b_);
    b_.setInsertionPointToStart(loop.getBody());
    const Values next = body(loop.getInductionVar(), loop.getRegionIterArgs());
    if (!next.empty()) b_.create<scf::YieldOp>(next);
    return loop.getResults();
  }

  void enter_row(Value row) {
    Values indices(sizes_.size());
    for (std::size_t axis = sizes_.size(); axis-- > 0;) {
      indices[axis] = axis == 0 ? row : b_.create<arith::RemUIOp>(row, sizes_[axis]);
      if (axis > 0) row = b_.create<arith::DivUIOp>(row, sizes_[axis]);
    }
    for (const auto [position, operand] : llvm::enumerate(source_.operands)) {
      const mlir::ValueRange words = operand_words_.slice(position * (1 + sizes_.size()), 1 + sizes_.size());
      Value offset = word(0);
      for (const auto [index, stride] : llvm::zip(indices, words.drop_front()))
        offset = add(offset, multiply(index, stride));
      rows_.push_back(Elements(b_, words[0], operand.dtype).from(offset));
    }
    compute_per_row(0);
  }

  void compute_per_row(int level) {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (levels_[node] == level && !nodes_[node].varies) value_of(node, per_row_, nullptr);
    }
  }

  Value read(const Node& node, Value column) {
    const auto position = static_cast<std::size_t>(node.number);
    if (!node.varies) return rows_[position].load_float();
    if (const Quantization& quantization = source_.operands[position].quantization)
      return decode(b_, rows_[position], quantization, column, kernel_.lanes);
    Value place = add(column, word(node.shift));
    // What lies outside is never selected, but must not be touched.
    if (const std::int64_t width = source_.operands[position].width; width > 0)
      place = b_.create<arith::MinUIOp>(place, word(width - kernel_.lanes));
    return rows_[position].from(place).load_float(kernel_.lanes);
  }

  /// The columns' numbers as 32-bit integers.
  Value numbers_from(Value column, std::int64_t shift) {
    const Value first = spread(b_.create<arith::TruncIOp>(b_.getI32Type(), add(column, word(shift))));
    const auto lanes = llvm::to_vector(llvm::seq<std::int32_t>(kernel_.lanes));
    return b_.create<arith::AddIOp>(first, b_.create<arith::ConstantOp>(b_.getI32VectorAttr(lanes)));
  }

  Value draw(const Node& node, Value column) {
    const auto word_at = [&](std::size_t offset) {
      return rows_[static_cast<std::size_t>(node.number) + offset].load();
    };
    const RowKey key = row_key(b_, word_at(0), word_at(1), word_at(2));
    const Value first =
        b_.create<arith::AddIOp>(key.low, b_.create<arith::TruncIOp>(b_.getI32Type(), word_at(3)));
    if (!node.varies) return uniform_at(b_, first, key.high);
    return uniform_at(b_, b_.create<arith::AddIOp>(spread(first), numbers_from(column, node.shift)),
                      spread(key.high));
  }

  /// A vector from `column` on if the node varies, and else a number.
  Value value_of(int index, Known& known, Value column) {
    if (const auto found = known.find(index); found != known.end()) return found->second;
    const Node& node = nodes_[index];
    if (node.kind == Kind::constant) return known[index] = number(node.number);
    if (node.kind == Kind::input) return known[index] = read(node, column);
    if (node.kind == Kind::uniform) return known[index] = draw(node, column);
    if (node.kind == Kind::columns) return known[index] = to_float(b_, columns_, DType::i64);
    if (node.kind == Kind::column)
      return known[index] = to_float(b_, numbers_from(column, node.shift), DType::i32);
    Values operands;
    for (const int operand : node.operands) {
      const Value value = value_of(operand, known, column);
      operands.push_back(node.varies ? spread(value) : value);
    }
    if (node.kind != Kind::narrow && node.kind != Kind::downcast_to_fp16)
      return known[index] = compute(b_, node.kind, operands);
    const DType narrow = node.kind == Kind::narrow ? DType::bf16 : DType::f16;
    return known[index] = to_float(b_, from_float(b_, operands[0], narrow), narrow);
  }

  void reduce(int level) {
    std::vector<int> reductions;
    Values neutrals;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (levels_[node] != level || !nodes_[node].is_reduction()) continue;
      reductions.push_back(node);
      neutrals.push_back(number(neutral_of(nodes_[node])));
    }
    const auto own_columns = [&](Value thread) {
      const auto take_in = [&](Value column, mlir::ValueRange so_far) {
        Known known = per_row_;
        Values totals;
        for (auto [node, total] : llvm::zip(reductions, Values(so_far))) {
          const Value next = spread(value_of(nodes_[node].operands[0], known, column));
          for (int lane = 0; lane < kernel_.lanes; ++lane)
            total = combine(b_, nodes_[node], total, b_.create<mlir::vector::ExtractOp>(next, lane));
          totals.push_back(total);
        }
        return totals;
      };
      auto among_threads = b_.create<scf::ReduceOp>(along_row(thread, neutrals, take_in));
      for (auto [node, region] : llvm::zip(reductions, among_threads.getReductions())) {
        b_.setInsertionPointToStart(&region.front());
        b_.create<scf::ReduceReturnOp>(
            combine(b_, nodes_[node], region.getArgument(0), region.getArgument(1)));
      }
    };
    for (const auto [node, total] : llvm::zip(reductions, for_threads(own_columns, neutrals).getResults()))
      per_row_[node] = total;
  }

  std::size_t first_output() const { return source_.operands.size() - source_.results.size(); }

  /// All loads come before all stores, so an output may take the place of an input.
  void write_columns(Value column) {
    Known known = per_row_;
    std::map<std::size_t, Value> values;
    for (const auto [output, node] : llvm::enumerate(source_.results)) {
      if (source_.operands[first_output() + output].has_columns)
        values[first_output() + output] = spread(value_of(node, known, column));
    }
    for (const auto& [position, value] : values) rows_[position].from(column).store_float(value);
  }

  /// By the thread whose `place` in the row is 0.
  void write_per_row(Value place) {
    only_if(b_.create<arith::CmpIOp>(arith::CmpIPredicate::eq, place, word(0)), [&] {
      for (const auto [output, node] : llvm::enumerate(source_.results)) {
        if (!source_.operands[first_output() + output].has_columns)
          rows_[first_output() + output].store_float(per_row_.at(node));
      }
    });
  }

  Builder& b_;
  const KernelSource& source_;
  const GpuKernel& kernel_;
  const std::vector<Node>& nodes_;
  std::vector<int> levels_;
  Value block_;
  mlir::ValueRange sizes_;
  Value columns_;
  mlir::ValueRange operand_words_;
  /// Each operand's row at hand.
  std::vector<Elements> rows_;
  Known per_row_;
};

int threads_for_row(const KernelSource& source) {
  // A few vectors for each thread keep more rows in flight than one would.
  constexpr std::int64_t kVectorsOfThread = 2;
  const auto wanted = static_cast<std::uint64_t>(source.columns.at(1) / source.lanes / kVectorsOfThread);
  return static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil(wanted), kWarp, kMostThreads));
}

}  // namespace

GpuKernel to_threads(const KernelSource& source, mlir::ModuleOp module) {
  module.getContext()
      ->loadDialect<arith::ArithDialect, mlir::func::FuncDialect, mlir::LLVM::LLVMDialect,
                    mlir::math::MathDialect, scf::SCFDialect, mlir::vector::VectorDialect>();
  const bool reduces = std::ranges::any_of(source.expression.nodes(), &Node::is_reduction);
  GpuKernel kernel{.axes = source.axes,
                   .operands = static_cast<int>(source.operands.size()),
                   .lanes = source.lanes,
                   .threads = reduces ? threads_for_row(source) : kThreadsOfMap,
                   .reduces = reduces};
  Builder b = Builder::atBlockEnd(module.getLoc(), module.getBody());
  const llvm::SmallVector<mlir::Type> words(1 + ((1 + kernel.operands) * (1 + kernel.axes)), b.getI64Type());
  auto function = b.create<mlir::func::FuncOp>("unnamed", b.getFunctionType(words, {}));
  b.setInsertionPointToStart(function.addEntryBlock());
  KernelBuilder builder(b, source, kernel, function.getArguments());
  reduces ? builder.build_for_one_row() : builder.build_for_all_rows();
  b.create<mlir::func::ReturnOp>();
  return kernel;
}

}  // namespace baton::codegen
