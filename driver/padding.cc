#include "driver/padding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/ir/structure.h"
#include "compiler/operators/elements.h"
#include "compiler/operators/table.h"
#include "runtime/base/error/user_error.h"
#include "runtime/io/data/batches.h"

namespace baton {
namespace {

/// Whether the choice is of the elements below 0, or of a marker among those: how labels are made into
/// tokens.
bool finds_markers(mlir::Value condition) {
  auto test = condition.getDefiningOp<ir::OperatorCall>();
  const Argument* other = test ? test.argument("other") : nullptr;
  return other != nullptr && other->kind == Argument::Kind::integer &&
         other->integer.fixed < (llvm::is_contained({"lt", "ge"}, test.family()) ? 1 : 0);
}

/// The arrays whose elements reach `value`. `follows` says which choices to look through.
std::set<std::string> arrays_in(mlir::Value value,
                                const std::function<bool(mlir::Value condition)>& follows) {
  std::set<std::string> arrays;
  llvm::DenseSet<mlir::Value> seen;
  for (llvm::SmallVector<mlir::Value> open = {value}; !open.empty();) {
    const mlir::Value next = open.pop_back_val();
    if (auto input = next.getDefiningOp<ir::InputOp>()) arrays.insert(input.getArray().str());
    auto call = next.getDefiningOp<ir::OperatorCall>();
    if (!call || !seen.insert(next).second) continue;
    const mlir::Value condition = call.operand(call.operand("condition") ? "condition" : "mask");
    if (!condition || follows(condition)) llvm::append_range(open, operators::passed_on(call));
  }
  return arrays;
}

/// Whether a loss goes into a sum as it is. One that is not reduced at once may be masked first.
bool is_unmasked(mlir::Value loss) {
  return llvm::any_of(loss.getUsers(), [](mlir::Operation* user) {
    auto call = mlir::dyn_cast<ir::OperatorCall>(user);
    if (!call) return false;
    if (operators::has(call, operators::kSums)) return true;
    return operators::of(call).has(operators::kKeepsElements) && is_unmasked(call.getResult(0));
  });
}

struct Uses {
  explicit Uses(mlir::Block& step) {
    for (ir::OperatorCall call : step.getOps<ir::OperatorCall>()) {
      if (operators::has(call, operators::kEmbedding)) {
        for (const std::string& array : arrays_in(call.getOperand(1), std::not_fn(finds_markers)))
          tokens[array] = std::max(tokens[array], call.argument("padding_idx")->integer.fixed);
      }
      if (!operators::has(call, operators::kNllLoss)) continue;
      for (const std::string& array : arrays_in(call.getOperand(1), [](mlir::Value) { return true; }))
        ignored[array] = call.argument("ignore_index")->integer.fixed;
      if (ir::rank_of(call.getResult(0)) == 0 || is_unmasked(call.getResult(0)))
        unmasked_labels.merge(arrays_in(call.getOperand(1), [](mlir::Value) { return false; }));
    }
  }

  std::int64_t padding_of(const std::string& array, std::optional<std::int64_t> pad_token) const {
    const auto label = ignored.find(array);
    if (label != ignored.end() && (label->second >= 0 || !tokens.contains(array))) return label->second;
    if (pad_token && array.ends_with("input_ids")) return *pad_token;
    return tokens.contains(array) ? tokens.at(array) : 0;
  }

  /// With the `padding_idx` of their embedding, or 0.
  std::map<std::string, std::int64_t> tokens;
  std::set<std::string> unmasked_labels;
  std::map<std::string, std::int64_t> ignored;
};

}  // namespace

void declare_padding(mlir::ModuleOp module, const LengthRequest& request, const CompileOptions& options,
                     std::vector<std::string>& notes) {
  const Uses uses(ir::step_function(module).front());
  const Dataset* data = request.data.empty() ? nullptr : request.data.front();
  std::vector<std::string> values;
  for (ir::DataOp declared : module.getOps<ir::DataOp>()) {
    const std::string array = declared.getArray().str();
    const TensorType& type = mlir::cast<ir::ValueType>(declared.getType()).getTensor();
    if (!type.has_variables() &&
        (data == nullptr || (!is_ragged(request, array) && data->types().at(array).shape == type.shape)))
      continue;
    const Input usual{.name = array, .padding = uses.padding_of(array, options.pad_token)};
    const double padding = (data != nullptr ? padding_of(data->options(), usual) : usual.padding).value_or(0);
    declared.setPadding(llvm::APFloat(padding));
    values.push_back(fmt::format("{}={}", array, padding));
    if (uses.unmasked_labels.contains(array) && padding != static_cast<double>(uses.ignored.at(array))) {
      throw UserError(
          fmt::format("'{}' would be padded with {}, which counts as a label; the loss ignores only {}",
                      array, padding, uses.ignored.at(array)),
          uses.tokens.contains(array) ? "give the labels as an array of their own, which may be the same "
                                        "under --bind, or mask the loss"
                                      : fmt::format("pass --pad {}={}", array, uses.ignored.at(array)));
    }
    if (options.loss && array == "target" && !uses.ignored.contains(array) && is_ragged(request, array)) {
      throw UserError(
          fmt::format("the samples of 'target' differ in length, and --loss {} would count their padding",
                      *options.loss),
          "return a masked loss from the model");
    }
  }
  if (!values.empty())
    notes.push_back(
        fmt::format("short samples are padded with {}; --pad changes that", fmt::join(values, ", ")));
}

}  // namespace baton
