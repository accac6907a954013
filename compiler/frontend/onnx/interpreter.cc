#include "compiler/frontend/onnx/interpreter.h"

#include <fmt/format.h>

#include "compiler/frontend/provenance/place.h"
#include "runtime/base/error/user_error.h"

namespace baton::onnx_frontend {
namespace {

/// Loops are unrolled, so this bounds the size of the traced graph and the time that tracing takes.
constexpr std::int64_t most_iterations = 100'000;

Origin origin_of_results(const Node& node, const Values& operands) {
  if (node.op == "Shape" || node.op == "Size" || node.op == "SequenceLength" ||
      node.op == "OptionalHasElement") {
    return Origin::sizes;
  }
  if (node.op.starts_with("Random") || node.op == "Bernoulli" || node.op == "Dropout") return Origin::data;
  Origin origin = Origin::constants;
  for (const Value& operand : operands) {
    origin = std::max(origin, operand.origin);
    if (node.op == "CastLike") break;
  }
  return origin == Origin::weight && node.op != "Identity" ? Origin::data : origin;
}

/// The values that one output of a body had in all iterations, along a new axis.
Value stacked(const Values& iterations, std::int64_t axis) {
  if (iterations.empty()) return at::empty({0});
  Tensors tensors;
  Origin origin = Origin::sizes;
  for (const Value& value : iterations) {
    tensors.push_back(value.tensor);
    if (value.origin > Origin::sizes) origin = Origin::data;
  }
  return {at::stack(tensors, axis), origin};
}

class Interpreter {
 public:
  Interpreter(Values slots, const std::vector<int>& uses, RunObserver& observer)
      : slots_(std::move(slots)), uses_(uses), observer_(observer) {}

  Values run(const Body& body) {
    for (const Node& node : body.nodes) {
      observer_.enter(node.place);
      Call call{
          .op = node.op, .opset = node.opset, .attributes = node.attributes, .operands = load(node.inputs)};
      for (const Slot slot : node.outputs) call.wanted.push_back(slot != no_slot && uses_[slot] > 0);
      const Values results = node.handler != nullptr ? run_handler(node, call) : run_control_flow(node, call);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (!call.wanted[i]) continue;
        TORCH_CHECK(i < results.size(), node.op, " has no output ", i);
        slots_[node.outputs[i]] = results[i];
      }
    }
    return load(body.outputs);
  }

 private:
  Values load(const std::vector<Slot>& slots) const {
    Values values;
    for (const Slot slot : slots) values.push_back(slot == no_slot ? Value() : slots_[slot]);
    return values;
  }

  static Values run_handler(const Node& node, const Call& call) {
    Values results = std::visit([&](auto handler) { return Values{handler(call)}; }, *node.handler);
    const Origin origin = origin_of_results(node, call.operands);
    for (Value& result : results) result.origin = origin;
    return results;
  }

  Values run_control_flow(const Node& node, const Call& call) {
    TORCH_CHECK(node.bodies.size() == (node.op == "If" ? 2 : 1), node.op, " lacks a graph");
    if (node.op == "If") return run(node.bodies[call.integer_in(0) != 0 ? 0 : 1]);
    return node.op == "Loop" ? run_loop(node, call) : run_scan(node, call);
  }

  /// Runs the body once. Its first outputs replace `carried`, and the others are added to `collected`.
  void iterate(const Node& node, const Values& inputs, Values& carried, std::vector<Values>& collected) {
    if (++iterations_ > most_iterations) {
      throw UserError(
          fmt::format("a loop in {} runs more than {} times", place_in_words(node.place), most_iterations),
          "Baton unrolls loops: give it a smaller constant trip count");
    }
    const Body& body = node.bodies[0];
    TORCH_CHECK(inputs.size() == body.inputs.size() && body.outputs.size() >= carried.size(),
                "the body of a ", node.op, " does not fit its operands");
    for (std::size_t i = 0; i < inputs.size(); ++i) slots_[body.inputs[i]] = inputs[i];
    const Values outputs = run(body);
    observer_.enter(node.place);
    collected.resize(outputs.size() - carried.size());
    for (std::size_t i = 0; i < collected.size(); ++i) collected[i].push_back(outputs[carried.size() + i]);
    std::copy_n(outputs.begin(), carried.size(), carried.begin());
  }

  Values run_loop(const Node& node, const Call& call) {
    TORCH_CHECK(call.operands.size() >= 2, "Loop needs a trip count and a condition");
    const std::int64_t trips = call.integer_in(0, std::numeric_limits<std::int64_t>::max());
    // The condition is carried along with the other values. Without one, the body's is ignored.
    Values carried(call.operands.begin() + 1, call.operands.end());
    if (!call.has(1)) carried[0] = at::full({}, true, at::kBool);
    std::vector<Values> collected(node.outputs.size());
    for (std::int64_t trip = 0; trip < trips && (!call.has(1) || carried[0].tensor.item<bool>()); ++trip) {
      Values inputs = carried;
      inputs.insert(inputs.begin(), at::full({}, trip, at::kLong));
      iterate(node, inputs, carried, collected);
    }
    carried.erase(carried.begin());
    for (const Values& iterations : collected) carried.push_back(stacked(iterations, 0));
    return carried;
  }

  Values run_scan(const Node& node, const Call& call) {
    const std::int64_t scanned = call.integer("num_scan_inputs");
    TORCH_CHECK(scanned > 0 && scanned <= std::ssize(call.operands), "Scan has a wrong num_scan_inputs");
    const std::size_t first = call.operands.size() - scanned;
    const auto entry = [&](const char* list, std::size_t i) {
      return call.has_attribute(list) ? call.integers(list).at(i) : 0;
    };
    std::vector<Tensors> steps;
    for (std::int64_t i = 0; i < scanned; ++i) {
      steps.push_back(call[first + i].unbind(entry("scan_input_axes", i)));
      if (entry("scan_input_directions", i) != 0) std::ranges::reverse(steps.back());
    }
    Values carried(call.operands.begin(), call.operands.end() - scanned);
    std::vector<Values> collected(node.outputs.size());
    for (std::size_t time = 0; time < steps[0].size(); ++time) {
      Values inputs = carried;
      for (const Tensors& input : steps) inputs.emplace_back(input.at(time), Origin::data);
      iterate(node, inputs, carried, collected);
    }
    for (std::size_t i = 0; i < collected.size(); ++i) {
      if (entry("scan_output_directions", i) != 0) std::ranges::reverse(collected[i]);
      carried.push_back(stacked(collected[i], entry("scan_output_axes", i)));
    }
    return carried;
  }

  Values slots_;
  const std::vector<int>& uses_;
  RunObserver& observer_;
  std::int64_t iterations_ = 0;
};

}  // namespace

bool is_control_flow(std::string_view op) { return std::ranges::count(control_flow_operators, op) > 0; }

Values run_body(const Body& body, Values slots, const std::vector<int>& uses, RunObserver& observer) {
  return Interpreter(std::move(slots), uses, observer).run(body);
}

}  // namespace baton::onnx_frontend
