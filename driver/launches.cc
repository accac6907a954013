#include "driver/launches.h"

#include <regex>

#include "compiler/ir/arguments.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "driver/inspect/columns.h"
#include "runtime/engine/gpu/operands.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using mlir::Value;

std::int64_t distinct_bytes(const at::Tensor& tensor) {
  std::int64_t bytes = tensor.defined() ? tensor.element_size() : 0;
  for (std::int64_t axis = 0; bytes > 0 && axis < tensor.dim(); ++axis)
    bytes *= tensor.stride(axis) == 0 ? 1 : tensor.size(axis);
  return bytes;
}

/// Follows the functions on tensors that have strides but no contents.
class Walk {
 public:
  explicit Walk(const Program& program)
      : program_(program), samples_(program.samples_of(0, program.batch_size).count) {}

  void visit(mlir::func::FuncOp function) {
    const auto slot_in = [](mlir::Attribute slot) { return mlir::cast<mlir::IntegerAttr>(slot).getInt(); };
    for (const mlir::BlockArgument argument : function.getArguments()) {
      const at::Tensor& sent = slots_[slot_in(function.getArgAttr(argument.getArgNumber(), ir::kSlot))];
      values_[argument] = sent.defined() ? sent : dense(argument);
    }
    for (mlir::Operation& op : function.front().without_terminator()) visit(&op);
    for (const auto [index, result] : llvm::enumerate(function.front().getTerminator()->getOperands()))
      slots_[slot_in(function.getResultAttr(index, ir::kSlot))] = tensor(result);
  }

  std::vector<Launch> launches;

 private:
  at::Tensor tensor(Value value) const { return values_.lookup(value); }

  std::vector<at::Tensor> tensors(mlir::ValueRange values) const {
    std::vector<at::Tensor> all;
    for (const Value value : values) all.push_back(tensor(value));
    return all;
  }

  at::Tensor dense(Value value) const {
    const TensorType& type = ir::type_of(value);
    return at::empty(type.sizes(samples_), at::TensorOptions(at::kMeta).dtype(to_torch(type.dtype)));
  }

  /// Element-wise kernels keep the order in which an operand's axes lie.
  void lay_out_like(mlir::ValueRange operands, mlir::ValueRange results) {
    for (const Value result : results) {
      if (const at::Tensor plain = tensor(result); plain.defined())
        values_[result] = empty_like_one_of(tensors(operands), plain.sizes(), plain.options());
    }
  }

  std::int64_t bytes_of(mlir::ValueRange values) const {
    std::int64_t bytes = 0;
    for (const Value value : llvm::DenseSet<Value>(values.begin(), values.end()))
      bytes += distinct_bytes(tensor(value));
    return bytes;
  }
  std::int64_t traffic_of(mlir::Operation* op) const {
    return bytes_of(op->getOperands()) + bytes_of(op->getResults());
  }

  void add(mlir::Operation* op, const std::string& what, std::int64_t bytes, int kernels = 1,
           std::int64_t flops = 0) {
    if (ir::is_only_predicted(op)) return;
    launch_of_[op] = launches.size();
    launches.push_back({op->getParentOfType<mlir::func::FuncOp>().getSymName().str(), what,
                        ir::describe(ir::place_of(op->getLoc())), kernels, bytes, flops});
  }
  void add_copy(mlir::Operation* op, Value value) { add(op, "a copy", 2 * bytes_of(value)); }

  void visit(mlir::Operation* op) {
    for (const Value result : op->getResults()) {
      if (ir::is_tensor(result) && !result.use_empty()) values_[result] = dense(result);
    }
    // The hash and its places, in LibTorch's operators on 64-bit words.
    constexpr int kPlainRandom = 30;
    constexpr std::int64_t kBytesOfAPlainRandom = 465;
    llvm::TypeSwitch<mlir::Operation*>(op)
        .Case<ir::FusionOp, ir::AccumulateOp, ir::OperatorCall>([&](auto each) { count(each); })
        .Case([&](ir::RandomOp random) {
          add(op, "random numbers", kBytesOfAPlainRandom * dense(random).numel(), kPlainRandom);
        })
        .Case([&](ir::ReportOp) { add(op, "report", traffic_of(op)); })
        .Case([&](ir::ShardOp shard) {
          if (shard.getMove() != "release") add(op, shard.getMove().str(), 0);
        })
        .Case([&](ir::CollectiveOp collective) {
          if (collective.getKind() != "part") add(op, collective.getKind().str(), traffic_of(op));
        });
  }

  void count(ir::FusionOp fusion) {
    const GpuKernel& kernel = program_.gpu_code.kernels.at(fusion.getKernel().value());
    const llvm::SmallVector<Value> inputs = fusion.inputs();
    mlir::Operation* last = fusion.getBody()->getTerminator();
    for (const Value input : inputs) {
      const at::Tensor view = along_rows(tensor(input), fusion.domain_type().sizes(samples_));
      if (!view.is_alias_of(tensor(input)) || !suits_lanes(view, kernel.lanes)) add_copy(last, input);
    }
    lay_out_like(inputs, fusion.getResults());
    add(last, fmt::format("{}, for {} operations", kernel.name, fusion.getBody()->getOperations().size() - 1),
        bytes_of(inputs) + bytes_of(fusion.getResults()));
  }

  void count(ir::AccumulateOp sum) {
    const std::int64_t bytes =
        std::ranges::find(program_.weights, sum.getWeight().str(), &Weight::name)->gradient_bytes();
    if (!sum.getFused()) return add(sum, "accumulate", bytes_of(sum.getValue()) + bytes);
    launches[launch_of_.at(sum.getValue().getDefiningOp())].bytes += bytes - bytes_of(sum.getValue());
  }

  void count(ir::OperatorCall call) {
    if (ir::is_view(call)) return count_view(call);
    if (mlir::isa<ir::FlashAttentionOp, ir::FlashAttentionBackwardOp>(call)) return count_flash(call);
    if (mlir::isa<ir::LinearCrossEntropyOp, ir::LinearCrossEntropyBackwardOp>(call)) return count_head(call);
    if (ir::find_operator(call.getCallee())->hasTag(at::Tag::pointwise))
      lay_out_like(call.getOperands(), call.getResult(0));
    const operators::Operator& known = operators::of(call);
    const bool matmuls = known.matmuls == operators::matmuls::matrices;
    add(call, ir::qualified_name(call.getCallee()),
        known.has(operators::kPicks) ? 2 * bytes_of(call.getResults()) : traffic_of(call), 1,
        matmuls ? 2 * dense(call.getResult(0)).numel() * tensor(call.getOperands().back()).size(-2) : 0);
  }

  /// A block's logits are written by a matmul, changed by a kernel, and read by another matmul. Both
  /// matmuls read the operand that is not cut into blocks.
  void count_head(ir::OperatorCall call) {
    auto forward = mlir::dyn_cast<ir::LinearCrossEntropyOp>(*call);
    const bool keeps = forward && forward.getKeepsGradient();
    const at::Tensor hidden = tensor(call.operand("hidden"));
    const at::Tensor weight = tensor(call.operand("weight"));
    const std::int64_t scores = hidden.size(0) * weight.size(0);
    const std::int64_t blocks = keeps ? 1 : (scores + kMostHeadLogits - 1) / kMostHeadLogits;
    add(call, call.getCallee().str(),
        ((keeps ? 3 : 4) * scores * weight.element_size()) +
            (2 * blocks * distinct_bytes(forward ? weight : hidden)) +
            distinct_bytes(forward ? hidden : weight) + bytes_of(call.getResults()),
        3 * static_cast<int>(blocks), 4 * scores * hidden.size(1));
  }

  void count_view(ir::OperatorCall call) {
    // These depend on strides that only the executor gives their operands.
    if (call.family() == "as_strided" || call.family().starts_with("view")) return;
    const std::vector<at::Tensor> views = ir::evaluate(call, tensors(call.getOperands()), samples_);
    for (const auto [result, view] : llvm::zip(call.getResults(), views)) values_[result] = view;
    if (!views[0].is_alias_of(tensor(call.getOperand(0)))) add_copy(call, call.getOperand(0));
  }

  /// Its results lie token by token. Backwards it has a kernel before and one after its main one, and sums
  /// the gradients of grouped keys and values.
  void count_flash(ir::OperatorCall call) {
    for (const Value result : call.getResults()) {
      if (const at::Tensor plain = tensor(result); plain.defined() && plain.dim() == 4)
        values_[result] = at::empty(plain.transpose(1, 2).sizes(), plain.options()).transpose(1, 2);
    }
    const Value grad = call.operand("grad");
    if (grad && !tensor(grad).transpose(1, 2).is_contiguous()) add_copy(call, grad);
    const bool is_grouped = ir::shape_of(call.operand("query"))[1] != ir::shape_of(call.operand("key"))[1];
    const int backward_kernels = is_grouped ? 5 : 3;
    add(call, call.getCallee().str(), traffic_of(call), grad ? backward_kernels : 1);
  }

  const Program& program_;
  std::int64_t samples_;
  llvm::DenseMap<Value, at::Tensor> values_;
  std::map<std::int64_t, at::Tensor> slots_;
  llvm::DenseMap<mlir::Operation*, std::size_t> launch_of_;
};

}  // namespace

std::vector<Launch> launches_of(mlir::ModuleOp module, const Program& program) {
  Walk walk(program);
  for (const mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    if (ir::phase_of(function) != Phase::prepare) walk.visit(function);
  }
  return walk.launches;
}

void summarise_launches(const std::vector<Launch>& launches, int microbatches, Summary& summary) {
  const std::regex layer(R"(^[\w.]*?\b\d+\b)");
  std::map<std::string, int> by_layer;
  for (const Launch& launch : launches) {
    summary.launches += launch.kernels;
    summary.matmul_flops += microbatches * launch.flops;
    summary.moved_bytes += microbatches * launch.bytes;
    if (std::smatch found; std::regex_search(launch.place, found, layer))
      by_layer[found.str()] += launch.kernels;
  }
  if (by_layer.empty()) return;
  std::tie(summary.busiest_layer, summary.layer_launches) =
      *std::ranges::max_element(by_layer, {}, [](const auto& entry) { return entry.second; });
}

std::string launches_text(const std::vector<Launch>& launches) {
  std::vector<Row> rows = {{"function", "kernels", "bytes", "of", "at"}};
  for (const Launch& launch : launches)
    rows.push_back({launch.function, std::to_string(launch.kernels), std::to_string(launch.bytes),
                    launch.what, launch.place});
  return in_columns(rows);
}

}  // namespace baton
