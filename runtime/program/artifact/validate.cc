#include "runtime/program/artifact/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "runtime/program/artifact/malformed.h"
#include "runtime/program/mixtures.h"

namespace baton {
namespace {

constexpr std::int64_t kMostSamples = std::int64_t{1} << 32;
constexpr int kMostMicrobatches = 1 << 20;
constexpr int kMostExperts = 1 << 20;
constexpr std::size_t kMostRanks = 1 << 16;
constexpr std::size_t kMostAxes = 64;
constexpr double kMostElements = 1e17;
constexpr int kMostVariables = 1 << 10;

/// No step in computing the size exceeds this.
double magnitude(Size size, std::int64_t samples) {
  const auto absolute = [](std::int64_t number) { return std::abs(static_cast<double>(number)); };
  double sum = (absolute(size.per_sample) * absolute(samples)) + absolute(size.fixed);
  if (size.terms == nullptr) return sum;
  for (const SizeTerm& term : *size.terms) {
    double product = absolute(term.coefficient);
    for (const Factor& factor : term.factors) {
      const double base =
          factor.kind == Factor::Kind::samples ? absolute(samples) : magnitude(factor.base, samples);
      product *= base > kMostElements ? base : std::max(1.0, base / absolute(factor.divisor));
    }
    sum += product;
  }
  return sum;
}

template <typename Item>
bool indexes(int index, const std::vector<Item>& items) {
  return index >= 0 && static_cast<std::size_t>(index) < items.size();
}

class Validator {
 public:
  explicit Validator(const Program& program) : program_(program) {}

  void check_program() {
    require(program_.device == "cpu" || program_.device == "cuda", "an unknown device");
    require(program_.shard <= Sharding::full, "an unknown kind of sharding");
    require(program_.code.needs <= InstructionSet::avx512, "an unknown instruction set");
    require(program_.batch_size >= 1 && program_.batch_size <= kMostSamples, "a batch size out of range");
    require(program_.microbatches >= 1 && program_.microbatches <= kMostMicrobatches &&
                program_.least_microbatch_size >= 1,
            "a micro-batch count out of range");
    require(!program_.ranks.empty() && program_.ranks.size() <= kMostRanks, "a rank count out of range");
    require(!program_.token_finder || indexes(*program_.token_finder, program_.functions),
            "a function out of range");
    check_mesh();
    for (const GpuKernel& kernel : program_.gpu_code.kernels) check_kernel(kernel);
    for (const Input& input : program_.inputs) {
      check_input(input);
      for (const int weight : input.gated_weights)
        require(indexes(weight, program_.weights), "a weight out of range");
    }
    for (const Weight& weight : program_.weights) check_weight(weight);
    place_ = "a slot";
    for (const Slot& slot : program_.slots) check_type(slot.type);
    for (const Function& function : program_.functions) check_function(function);
    for (int rank = 0; indexes(rank, program_.ranks); ++rank) check_rank(rank);
  }

 private:
  void require(bool condition, std::string_view fault) const {
    if (!condition) throw Malformed(fmt::format("{} has {}", place_, fault));
  }

  void check_type(const TensorType& type) const {
    require(type.dtype <= DType::c128, "an unknown element type");
    require(type.shape.size() <= kMostAxes, "too many axes");
    double elements = 1;
    for (const Size size : type.shape) {
      elements *= std::max(1.0, magnitude(size, program_.batch_size));
      require(elements <= kMostElements && size.at(program_.batch_size) >= 0, "a size out of range");
    }
  }

  void check_mesh() {
    for (const RankProgram& rank : program_.ranks) {
      require(indexes(rank.tensor_rank, program_.ranks) && indexes(rank.replica, program_.ranks) &&
                  indexes(rank.stage, program_.ranks),
              "a rank outside the mesh");
    }
    tensor_parallel_ = program_.tensor_parallel();
    experts_ = program_.expert_parallel();
    require(experts_ >= 1 && std::ssize(program_.ranks) % (std::int64_t{tensor_parallel_} * experts_) == 0,
            "experts that cannot be sharded");
    const std::int64_t parts = std::int64_t{program_.context_parallel} * program_.sequence_chunks;
    require(program_.context_parallel >= 1 && parts >= 1 && program_.microbatches % parts == 0 &&
                std::ssize(program_.ranks) % program_.context_parallel == 0,
            "sequences that cannot be cut");
    for (int rank = 0; indexes(rank, program_.ranks); ++rank)
      require(program_.ranks[rank].tensor_rank == rank % tensor_parallel_, "parts out of order");
  }

  void check_kernel(const GpuKernel& kernel) const {
    require(kernel.axes >= 0 && kernel.lanes >= 1 && kernel.threads >= 1 && kernel.entry >= 0 &&
                kernel.entry < std::ssize(program_.code.bytes),
            "a kernel out of range");
  }

  void check_split(const Split& split) const {
    const auto is_sound = [](std::int64_t segment) { return segment > 0 && segment <= kMostSamples; };
    require(
        split.parts == tensor_parallel_ && split.axis >= 0 && std::ranges::all_of(split.segments, is_sound),
        "a split out of range");
  }

  void check_input(const Input& input) {
    place_ = fmt::format("input '{}'", input.name);
    check_type(input.type);
    const std::vector<Size>& shape = input.type.shape;
    require(!shape.empty() && shape[0] == kSampleCount &&
                std::ranges::none_of(std::span(shape).subspan(1), &Size::has_samples),
            "samples elsewhere than along its first axis");
    require(inputs_.insert(input.name).second, "the name of another");
  }

  void check_quantization(const Weight& weight) const {
    const auto [format, group, transposed, decoded] = weight.quantization;
    const std::vector<Size>& shape = weight.type.shape;
    require(format <= QuantizedFormat::int8 && (decoded == DType::f32 || is_half(decoded)) &&
                weight.role == WeightRole::frozen && shape.size() >= 2 && group >= 1 &&
                Quantization::kLargestGroup % group == 0 &&
                shape.end()[transposed ? -2 : -1].fixed % group == 0,
            "a quantization that it cannot take");
    const Split packed = weight.quantization.packed(weight.placement.tensor, std::ssize(shape));
    require(!packed || std::ranges::min(packed.segments) > 0, "a split within its groups");
  }

  void check_weight(const Weight& weight) {
    place_ = fmt::format("weight '{}'", weight.name);
    check_type(weight.type);
    require(weight.type.is_fixed(), "a size that varies");
    require(weight.role <= WeightRole::constant, "an unknown role");
    require(weight.role != WeightRole::trained || is_floating(weight.type.dtype), "no type for a gradient");
    for (const std::optional<DType> other : {weight.computed, weight.master}) {
      require(!other || ((*other == DType::f32 || is_half(*other)) && weight.is_parameter()),
              "a type that it cannot take");
    }
    if (const Split& split = weight.placement.tensor) {
      check_split(split);
      require(weight.is_parameter() && split.axis < std::ssize(weight.type.shape) &&
                  weight.type.elements(0) > 0 && weight.type.shape[split.axis].fixed % split.period() == 0,
              "a split that does not fit its shape");
    }
    require(!weight.placement.expert ||
                (weight.placement.expert.parts == experts_ && weight.is_parameter() &&
                 !weight.type.shape.empty() && weight.type.shape[0].fixed % experts_ == 0 &&
                 (!weight.placement.tensor || weight.placement.tensor.axis > 0)),
            "experts that cannot be sharded");
    if (weight.quantization) check_quantization(weight);
    if (weight.placement.unit) {
      require(indexes(*weight.placement.unit, program_.weights) && weight.is_parameter(),
              "a unit out of range");
      const Weight& first = *units_.try_emplace(*weight.placement.unit, &weight).first->second;
      require(first.role == weight.role && first.placement.expert.parts == weight.placement.expert.parts &&
                  first.kept_type().dtype == weight.kept_type().dtype &&
                  (first.role != WeightRole::trained || first.master_type() == weight.master_type()),
              "other types than the rest of its unit");
    }
    require(roles_.emplace(weight.name, weight.role).second, "the name of another");
  }

  void check_argument(const Argument& argument, const std::vector<bool>& defined) const {
    if (argument.kind == Argument::Kind::value) {
      require(indexes(argument.value, defined) && defined[argument.value], "a use of an undefined value");
    }
    require(argument.kind <= Argument::Kind::list, "an argument of no known kind");
    require(argument.dtype <= DType::c128, "an unknown element type");
    for (const Argument& item : argument.list) check_argument(item, defined);
  }

  void check_operands(const Instruction& instruction) const {
    using enum Instruction::Opcode;
    const Instruction::Opcode opcode = instruction.opcode;
    require(opcode <= loop && instruction.over <= MeshAxis::context, "an unknown instruction");
    if (opcode == input) require(inputs_.contains(instruction.name), "an unknown input");
    if (opcode == read || opcode == accumulate || opcode == write) {
      const auto role = roles_.find(instruction.name);
      require(role != roles_.end(), "an unknown weight");
      require(opcode != accumulate || role->second == WeightRole::trained, "a gradient of a fixed weight");
    }
    if (opcode == samples_of || opcode == accumulate || opcode == write || opcode == report ||
        opcode == predict || opcode == total || opcode == collective || opcode == own_indices ||
        opcode == live || opcode == gather) {
      require(!instruction.arguments.empty() && instruction.arguments[0].kind == Argument::Kind::value,
              "an instruction without its operand");
    }
    if (opcode == live || opcode == places) {
      const std::size_t position = opcode == live ? 1 : 0;
      require(instruction.arguments.size() > 2 * position &&
                  instruction.arguments[position].integer.fixed >= 0 &&
                  instruction.arguments[position].integer.fixed < kMostVariables && program_.token_finder,
              "an unknown live set");
    }
    if (const std::size_t count = instruction.arguments.size(); opcode == live && count > 4)
      require(count != 6 && instruction.arguments[count == 5 ? 4 : 5].kind == Argument::Kind::value,
              "an instruction without its operand");
    if (opcode == random) require(!instruction.arguments.empty(), "a random operation without its number");
    if (instruction.split) check_split(instruction.split);
    if (opcode == own_indices ||
        (opcode == collective && instruction.name != "all_reduce" && instruction.over != MeshAxis::context))
      require(bool(instruction.split), "an instruction without its split");
    if (opcode == shard) {
      require(program_.shard >= Sharding::gradients && !instruction.arguments.empty() &&
                  units_.contains(instruction.arguments[0].integer.fixed),
              "a move of an unknown unit");
    }
    if (opcode == input || opcode == read || opcode == samples_of || opcode == random || opcode == total ||
        opcode == collective || opcode == own_indices || opcode == places || opcode == gathered) {
      require(instruction.results.size() == 1, "an instruction without its one result");
    }
  }

  void check_route(const Instruction& route, const Function& function) const {
    require(route.results.size() == 4 && route.results[1] >= 0 && route.arguments.size() == 3,
            "a route without its parts");
    const std::vector<Size>& order = function.values[route.results[1]].shape;
    const std::int64_t experts = route.arguments[1].integer.fixed;
    require(order.size() == 1 && !order[0].variables().empty() && experts > 0 && experts <= kMostExperts &&
                experts % experts_ == 0,
            "a route out of range");
  }

  void check_loops(const Function& function) const {
    std::int64_t end = 0;
    for (std::int64_t index = 0; index < std::ssize(function.instructions); ++index) {
      const Instruction& loop = function.instructions[index];
      if (loop.opcode != Instruction::Opcode::loop) continue;
      require(index >= end && loop.arguments.size() == 3 && loop.arguments[2].integer.fixed > 0,
              "a loop without its sizes");
      const std::int64_t count = loop.arguments[0].integer.fixed;
      require(count > 0 && count < std::ssize(function.instructions) - index, "a loop out of range");
      end = index + 1 + count;
      for (const Fusion& fusion : function.fusions) {
        const std::int64_t past = std::int64_t{fusion.first} + fusion.count;
        require(past <= index || fusion.first >= end || (fusion.first > index && past <= end),
                "a fusion across a loop");
      }
    }
  }

  void check_function(const Function& function) {
    place_ = fmt::format("function '{}'", function.name);
    require(function.phase <= Phase::weight, "an unknown phase");
    for (const TensorType& type : function.values) check_type(type);
    std::vector<bool> defined(function.values.size());
    const auto define = [&](int value) {
      require(indexes(value, defined), "a value out of range");
      defined[value] = true;
    };
    for (const Binding binding : function.arguments) {
      require(indexes(binding.slot, program_.slots), "a slot out of range");
      define(binding.value);
    }
    for (const Instruction& instruction : function.instructions) {
      check_operands(instruction);
      for (const Argument& argument : instruction.arguments) check_argument(argument, defined);
      for (const int result : instruction.results) {
        if (result != -1) define(result);
      }
      if (instruction.name == kRoute) check_route(instruction, function);
    }
    for (const Binding binding : function.results) {
      require(indexes(binding.slot, program_.slots), "a slot out of range");
      require(indexes(binding.value, defined) && defined[binding.value], "an undefined result");
    }
    check_fusions(function, defined);
    check_loops(function);
  }

  void check_fusions(const Function& function, const std::vector<bool>& defined) const {
    std::int64_t end = 0;
    for (const Fusion& fusion : function.fusions) {
      require(fusion.first >= end && fusion.count > 0, "fusions out of order");
      end = std::int64_t{fusion.first} + fusion.count;
      require(end <= std::ssize(function.instructions) && indexes(fusion.domain, defined),
              "a fusion out of range");
      require(
          fusion.entry >= 0 && fusion.entry < (program_.is_for_gpu() ? std::ssize(program_.gpu_code.kernels)
                                                                     : std::ssize(program_.code.bytes)),
          "a kernel out of range");
      for (const auto* operands : {&fusion.inputs, &fusion.outputs}) {
        for (const FusionOperand operand : *operands) {
          require(indexes(operand.value, defined) && defined[operand.value],
                  "a fusion of an undefined value");
        }
      }
    }
  }

  void check_all_reduce(const Action& action, int rank) const {
    for (const int weight : action.weights) {
      require(indexes(weight, program_.weights) && program_.weights[weight].role == WeightRole::trained,
              "a sum of gradients that do not exist");
    }
    const std::set<int> members(action.ranks.begin(), action.ranks.end());
    require(members.contains(rank) && members.size() == action.ranks.size() &&
                indexes(*members.begin(), program_.ranks) && indexes(*members.rbegin(), program_.ranks),
            "a sum over a wrong set of ranks");
  }

  void check_rank(int rank) {
    place_ = fmt::format("rank {}", rank);
    const std::vector<Action>& actions = program_.ranks[rank].actions;
    require(!actions.empty(), "no actions");
    for (const Action& action : actions) {
      require(action.kind <= Action::Kind::update, "an unknown action");
      require((action.kind == Action::Kind::update) == (&action == &actions.back()),
              "its update elsewhere than at the end");
      require(action.microbatch >= -1 && action.microbatch < program_.microbatches,
              "a micro-batch out of range");
      if (action.kind == Action::Kind::call) {
        require(indexes(action.index, program_.functions), "a function out of range");
      } else if (action.kind == Action::Kind::send || action.kind == Action::Kind::receive) {
        require(indexes(action.index, program_.slots), "a slot out of range");
        require(indexes(action.peer, program_.ranks) && action.peer != rank, "a peer out of range");
      } else if (action.kind == Action::Kind::all_reduce) {
        check_all_reduce(action, rank);
      }
    }
  }

  const Program& program_;
  std::string place_ = "the program";
  int tensor_parallel_ = 1;
  int experts_ = 1;
  /// The first weight of each.
  std::map<std::int64_t, const Weight*> units_;
  std::set<std::string_view> inputs_;
  std::map<std::string_view, WeightRole> roles_;
};

}  // namespace

void validate(const std::vector<SizeTerm>& terms) {
  const auto is_sound = [](const Factor& factor) {
    return factor.kind <= Factor::Kind::positive_part && factor.number >= 0 &&
           factor.number < kMostVariables && factor.divisor >= 1 && factor.usual >= 0 && factor.usual <= 1 &&
           factor.shared >= 0 && factor.shared <= 1;
  };
  const auto has_sound_parts = [&](const SizeTerm& term) {
    return term.coefficient >= -kMostSamples && term.coefficient <= kMostSamples &&
           term.factors.size() <= kMostAxes && std::ranges::all_of(term.factors, is_sound);
  };
  if (terms.size() > kMostAxes || !std::ranges::all_of(terms, has_sound_parts))
    throw Malformed("a size has a term out of range");
}

void validate(const Program& program) { Validator(program).check_program(); }

}  // namespace baton
