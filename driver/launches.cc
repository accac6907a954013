#include "driver/launches.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <regex>

#include "driver/inspect/columns.h"
#include "runtime/engine/executor/arguments.h"
#include "runtime/engine/executor/predicting.h"
#include "runtime/engine/gpu/operands.h"
#include "runtime/program/gpu.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using Opcode = Instruction::Opcode;

std::int64_t distinct_bytes(const at::Tensor& tensor) {
  std::int64_t bytes = tensor.defined() ? tensor.element_size() : 0;
  for (std::int64_t axis = 0; bytes > 0 && axis < tensor.dim(); ++axis)
    bytes *= tensor.stride(axis) == 0 ? 1 : tensor.size(axis);
  return bytes;
}

/// Follows one function on tensors that have strides but no contents.
class Walk {
 public:
  Walk(const Program& program, const Function& function, std::map<int, at::Tensor>& slots,
       std::vector<Launch>& launches)
      : program_(program),
        function_(function),
        rows_(program.rows_of(0, program.batch_size).count),
        values_(function.values.size()),
        launches_(launches),
        predicts_(only_predicting(function)) {
    for (const auto [value, slot] : function.arguments)
      values_[value] = slots.contains(slot) ? slots[slot] : dense(value);
    for (const Binding result : function.results) ++uses_[result.value];
    for (const Instruction& instruction : function.instructions) {
      for (const int value : values_in(instruction.arguments)) ++uses_[value];
    }
    auto fusion = function.fusions.begin();
    for (int index = 0; index < std::ssize(function.instructions); ++index) {
      if (fusion == function.fusions.end() || fusion->first != index) {
        visit(function.instructions[index]);
        continue;
      }
      visit(*fusion);
      index += (fusion++)->count - 1;
    }
    for (const auto [value, slot] : function.results) slots[slot] = values_[value];
  }

 private:
  at::Tensor dense(int value) const {
    const TensorType& type = function_.values[value];
    return at::empty(type.sizes(rows_), at::TensorOptions(at::kMeta).dtype(to_torch(type.dtype)));
  }

  /// Element-wise kernels keep the order in which an operand's axes lie.
  at::Tensor like_one_of(const std::vector<int>& operands, int value) const {
    std::vector<at::Tensor> tensors;
    tensors.reserve(operands.size());
    for (const int operand : operands) tensors.push_back(values_[operand]);
    const at::Tensor plain = dense(value);
    return empty_like_one_of(tensors, plain.sizes(), plain.options());
  }

  std::int64_t bytes_of(const std::vector<int>& values) const {
    std::int64_t bytes = 0;
    for (const int value : std::set(values.begin(), values.end()))
      bytes += value < 0 ? 0 : distinct_bytes(values_[value]);
    return bytes;
  }

  void add(const Instruction& instruction, const std::string& what, std::int64_t bytes, int kernels = 1,
           std::int64_t flops = 0) {
    if (!predicts_[&instruction - function_.instructions.data()])
      launches_.push_back({function_.name, what, instruction.place, kernels, bytes, flops});
  }
  void add_copy(const Instruction& instruction, int value) {
    add(instruction, "a copy", 2 * bytes_of({value}));
  }

  void visit(const Fusion& fusion) {
    const Instruction& last = function_.instructions[fusion.first + fusion.count - 1];
    const GpuKernel& kernel = program_.gpu_code.kernels[fusion.entry];
    std::vector<int> inputs;
    for (const FusionOperand input : fusion.inputs) {
      inputs.push_back(input.value);
      const at::Tensor view = along_rows(values_[input.value], function_.values[fusion.domain].sizes(rows_));
      if (!view.is_alias_of(values_[input.value]) || !suits_lanes(view, kernel.lanes))
        add_copy(last, input.value);
    }
    std::int64_t bytes = bytes_of(inputs);
    for (const FusionOperand output : fusion.outputs)
      bytes += distinct_bytes(values_[output.value] = like_one_of(inputs, output.value));
    add(last, fmt::format("{}, for {} operations", kernel.name, fusion.count), bytes);
  }

  void visit(const Instruction& instruction) {
    for (const int result : instruction.results) {
      if (result >= 0) values_[result] = dense(result);
    }
    if (instruction.opcode == Opcode::call) return visit_call(instruction);
    const std::vector<int> operands = values_in(instruction.arguments);
    // The hash and its places, in LibTorch's operators on 64-bit words.
    constexpr int kPlainDraw = 30;
    constexpr std::int64_t kBytesOfAPlainDraw = 465;
    if (instruction.opcode == Opcode::random && instruction.results[0] >= 0)
      add(instruction, "a draw", kBytesOfAPlainDraw * values_[instruction.results[0]].numel(), kPlainDraw);
    if (instruction.opcode == Opcode::report) add(instruction, "report", bytes_of(operands));
    if (instruction.meets() != MeshAxis::none)
      add(instruction, instruction.name, bytes_of(operands) + bytes_of(instruction.results));
    if (instruction.opcode != Opcode::accumulate) return;
    const std::int64_t sum =
        std::ranges::find(program_.weights, instruction.name, &Weight::name)->gradient_bytes();
    const auto maker = accumulated_.find(operands[0]);
    if (maker == accumulated_.end()) return add(instruction, "accumulate", bytes_of(operands) + sum);
    launches_[maker->second].bytes += sum - bytes_of(operands);
  }

  void visit_call(const Instruction& call) {
    const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(call.name)).value();
    const std::vector<int> operands = values_in(call.arguments);
    const int result = call.results.at(0);
    if (!op.schema().returns().empty() && op.schema().returns()[0].alias_info() != nullptr)
      return visit_view(call, op);
    const bool adds_itself = call.name == "aten::mm" || call.name == "baton::head_loss_backward" ||
                             call.name == "baton::expert_outer" ||
                             call.name == "aten::embedding_dense_backward";
    if (adds_itself && uses_.contains(result) && uses_.at(result) == 1)
      accumulated_[result] = launches_.size();
    if (op.hasTag(at::Tag::pointwise) && result >= 0) values_[result] = like_one_of(operands, result);
    if (call.name.starts_with(kFlashAttention)) return visit_flash(call, operands);
    if (call.name.starts_with("baton::head_loss")) return visit_head(call, operands);
    // These read only the rows that they pick.
    const bool picks = call.name == "aten::embedding" || call.name == "aten::index_select";
    const bool multiplies = call.name == "aten::mm" || call.name == "aten::addmm" || call.name == "aten::bmm";
    add(call, call.name, bytes_of(call.results) + bytes_of(picks ? call.results : operands), 1,
        multiplies && result >= 0 ? 2 * values_[result].numel() * values_[operands.back()].size(-2) : 0);
  }

  /// A block's scores are written by a multiply, changed by a kernel, and read by another multiply. Both
  /// multiplies read the operand that is not cut into blocks.
  void visit_head(const Instruction& call, const std::vector<int>& operands) {
    const bool is_forward = is_head_loss(call.name);
    const at::Tensor& hidden = values_[operands[is_forward ? 0 : 2]];
    const at::Tensor& weight = values_[operands[is_forward ? 1 : 3]];
    const std::int64_t scores = hidden.size(0) * weight.size(0);
    const std::int64_t blocks =
        call.name == kKeepingHeadLoss ? 1 : (scores + kMostHeadScores - 1) / kMostHeadScores;
    add(call, call.name,
        ((call.name == kKeepingHeadLoss ? 3 : 4) * scores * weight.element_size()) +
            (2 * blocks * distinct_bytes(is_forward ? weight : hidden)) +
            distinct_bytes(is_forward ? hidden : weight) + bytes_of(call.results),
        3 * static_cast<int>(blocks), 4 * scores * hidden.size(1));
  }

  void visit_view(const Instruction& call, const c10::OperatorHandle& op) {
    const int operand = call.arguments[0].value;
    if (call.name.starts_with("aten::as_strided") || call.name.starts_with("aten::view")) return;
    torch::jit::Stack stack;
    for (std::size_t position = 0; position < call.arguments.size(); ++position) {
      stack.push_back(to_ivalue(call.arguments[position], op.schema().arguments()[position], rows_, at::kMeta,
                                [&](int value) { return values_[value]; }));
    }
    op.callBoxed(stack);
    const std::vector views =
        stack[0].isTensor() ? std::vector{stack[0].toTensor()} : stack[0].toTensorVector();
    for (std::size_t index = 0; index < std::min(views.size(), call.results.size()); ++index) {
      if (call.results[index] >= 0) values_[call.results[index]] = views[index];
    }
    if (accumulated_.contains(operand)) {
      accumulated_[call.results[0]] = accumulated_.at(operand);
    } else if (!views[0].is_alias_of(values_[operand])) {
      add_copy(call, operand);
    }
  }

  /// Its results lie token by token. Backwards it has a kernel before and one after its main one, and sums
  /// the gradients of grouped keys and values.
  void visit_flash(const Instruction& call, const std::vector<int>& operands) {
    for (const int result : call.results) {
      if (result >= 0 && values_[result].dim() == 4)
        values_[result] =
            at::empty(values_[result].transpose(1, 2).sizes(), values_[result].options()).transpose(1, 2);
    }
    const std::int64_t bytes = bytes_of(operands) + bytes_of(call.results);
    if (call.name == kFlashAttention) return add(call, call.name, bytes);
    if (!values_[operands[0]].transpose(1, 2).is_contiguous()) add_copy(call, operands[0]);
    add(call, call.name, bytes, values_[operands[3]].size(1) == values_[operands[4]].size(1) ? 3 : 5);
  }

  const Program& program_;
  const Function& function_;
  std::int64_t rows_;
  std::vector<at::Tensor> values_;
  std::vector<Launch>& launches_;
  std::vector<bool> predicts_;
  std::map<int, int> uses_;
  /// Results that their makers can add to a gradient themselves, with those launches.
  std::map<int, std::size_t> accumulated_;
};

}  // namespace

std::vector<Launch> launches_of(const Program& program) {
  std::vector<Launch> launches;
  std::map<int, at::Tensor> slots;
  for (const Function& function : program.functions) {
    if (function.phase != Phase::prepare) Walk(program, function, slots, launches);
  }
  return launches;
}

void summarise_launches(const std::vector<Launch>& launches, int microbatches, Summary& summary) {
  const std::regex layer(R"(^[\w.]*?\b\d+\b)");
  std::map<std::string, int> by_layer;
  for (const Launch& launch : launches) {
    summary.launches += launch.kernels;
    summary.multiply_flops += microbatches * launch.flops;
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
