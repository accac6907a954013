#include "compiler/emit/emit.h"

#include <fmt/format.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/ADT/TypeSwitch.h>

#include <algorithm>
#include <stdexcept>

#include "compiler/emit/index_limits.h"
#include "compiler/ir/arguments.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"

namespace baton {
namespace {

using mlir::func::FuncOp;
using Opcode = Instruction::Opcode;

void renumber(std::vector<Argument>& arguments, const std::vector<int>& operands) {
  for (Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::value) argument.value = operands[argument.value];
    renumber(argument.list, operands);
  }
}

class Emitter {
 public:
  explicit Emitter(mlir::ModuleOp module) : module_(module), program_(emitted_.program) {}

  Emitted run() {
    program_.batch_size = ir::batch_size_of(module_);
    program_.context_parallel = ir::context_parallel_of(module_);
    program_.sequence_chunks = ir::sequence_chunks_of(module_);
    program_.weights = ir::declared_weights(module_);
    for (const Weight& weight : program_.weights)
      weights_.try_emplace(weight.name, static_cast<int>(weights_.size()));
    for (const FuncOp function : module_.getOps<FuncOp>()) add_function(function);
    std::map<std::string, std::vector<IndexLimit>> limits = find_index_limits(module_);
    for (Input& input : ir::declared_inputs(module_)) {
      input.limits = limits[input.name];
      // The model may use an input only for its length.
      if (arrays_.contains(input.name) || input.type.has_variables())
        program_.inputs.push_back(std::move(input));
    }
    if (functions_.contains(ir::kTokenFinderFunction))
      program_.token_finder = functions_.at(ir::kTokenFinderFunction);
    for (ir::RankOp rank : module_.getOps<ir::RankOp>()) {
      RankProgram& emitted = program_.ranks.emplace_back();
      emitted.stage = static_cast<int>(rank.getStage());
      emitted.replica = static_cast<int>(rank.getReplica());
      emitted.tensor_rank = static_cast<int>(rank.getTensorRank());
      for (mlir::Operation& op : rank.getOps()) {
        emitted.actions.push_back(action_of(&op));
        program_.microbatches = std::max(program_.microbatches, emitted.actions.back().microbatch + 1);
      }
    }
    return std::move(emitted_);
  }

 private:
  std::string constant_name(ir::ConstantOp op) {
    std::string& name = constant_names_[{op.getValue(), op.getType()}];
    if (name.empty()) {
      name = fmt::format("constant${}", emitted_.constants.size());
      emitted_.constants.emplace(name, op);
      program_.weights.push_back({.name = name, .type = ir::type_of(op), .role = WeightRole::constant});
    }
    return name;
  }

  /// Its arguments are numbered as the operation's operands are.
  Instruction instruction_of(mlir::Operation* op) {
    const auto with_operand = [](Opcode opcode, llvm::StringRef name) {
      return Instruction{.opcode = opcode, .name = name.str(), .arguments = {ir::operand(0)}};
    };
    return llvm::TypeSwitch<mlir::Operation*, Instruction>(op)
        .Case([](ir::OperatorCall call) {
          Instruction instruction{.name = ir::qualified_name(call.getCallee()),
                                  .arguments = call.arguments()};
          if (call->hasAttr(ir::kSplitClasses)) instruction.over = MeshAxis::tensor;
          if (ir::is_routing(call) && ir::expert_parallel_of(call) > 1) instruction.over = MeshAxis::expert;
          return instruction;
        })
        .Case([&](ir::CollectiveOp collective) {
          Instruction instruction = with_operand(Opcode::collective, collective.getKind());
          instruction.split = ir::split_of(collective);
          instruction.over = collective.getOver() == "tensor" ? MeshAxis::tensor : MeshAxis::replica;
          if (ir::is_over_context(collective)) {
            instruction.over = MeshAxis::context;
            instruction.arguments.push_back(ir::integer(std::int64_t{collective.getLabel().value()}));
          }
          return instruction;
        })
        .Case([&](ir::OwnIndicesOp own) {
          Instruction instruction = with_operand(Opcode::own_indices, "");
          instruction.split = {.segments = {own.getCountAttr().getInt()},
                               .parts = ir::tensor_parallel_of(own)};
          if (own.getIgnored()) instruction.arguments.push_back(ir::integer(own.getIgnoredAttr().getInt()));
          return instruction;
        })
        .Case([](ir::ShardOp shard) {
          return Instruction{.opcode = Opcode::shard,
                             .name = shard.getMove().str(),
                             .arguments = {ir::integer(std::int64_t{shard.getUnit()})}};
        })
        .Case([&](ir::InputOp input) {
          arrays_.insert(input.getArray());
          return Instruction{.opcode = Opcode::input, .name = input.getArray().str()};
        })
        .Case([](ir::ReadOp read) {
          return Instruction{.opcode = Opcode::read, .name = read.getWeight().str()};
        })
        .Case([&](ir::ConstantOp value) {
          return Instruction{.opcode = Opcode::read, .name = constant_name(value)};
        })
        .Case([&](ir::LossScaleOp) {
          const std::string name(kLossScale);
          if (std::ranges::count(program_.weights, name, &Weight::name) == 0) {
            program_.weights.push_back({.name = name, .role = WeightRole::constant});
          }
          return Instruction{.opcode = Opcode::read, .name = name};
        })
        .Case([](ir::RandomOp random) {
          return Instruction{.opcode = Opcode::random,
                             .name = random.getDistribution().str(),
                             .arguments = {ir::integer(static_cast<std::int64_t>(random.getStream())),
                                           ir::real(random.getP().convertToDouble())},
                             .samples = random.getSamplesAttr() ? ir::to_sample_axis(random.getSamplesAttr())
                                                                : SampleAxis()};
        })
        .Case([](ir::SamplesOfOp part) {
          return Instruction{.opcode = Opcode::samples_of,
                             .arguments = {ir::operand(0)},
                             .samples = ir::to_sample_axis(part.getSamplesAttr())};
        })
        .Case([&](ir::LiveOp live) {
          Instruction instruction = with_operand(Opcode::live, "");
          instruction.arguments.push_back(ir::integer(std::int64_t{live.getVariable()}));
          instruction.arguments.push_back(ir::real(live.getWork().convertToDouble()));
          instruction.arguments.push_back(ir::flag(live.getTokens()));
          if (live.getFirstCopies()) instruction.arguments.push_back(ir::operand(1));
          if (live.getOwners())
            instruction.arguments.insert(instruction.arguments.end(),
                                         {Argument(), ir::operand(1), ir::flag(live.getJoined())});
          return instruction;
        })
        .Case([](ir::FirstCopiesOp copies) {
          return Instruction{.opcode = Opcode::places,
                             .arguments = {ir::integer(std::int64_t{copies.getVariable()}), ir::flag(true)}};
        })
        .Case([&](ir::GatherOp gather) {
          Instruction instruction = with_operand(Opcode::gather, gather.getLabel());
          if (!gather.getSamplesAttr()) instruction.arguments.push_back(ir::flag(true));
          if (gather.getSamplesAttr()) instruction.samples = ir::to_sample_axis(gather.getSamplesAttr());
          return instruction;
        })
        .Case([](ir::GatheredOp whole) {
          return Instruction{.opcode = Opcode::gathered, .name = whole.getLabel().str()};
        })
        .Case([](ir::PlacesOp places) {
          return Instruction{.opcode = Opcode::places,
                             .arguments = {ir::integer(std::int64_t{places.variable()})}};
        })
        .Case([&](ir::TotalOp total) { return with_operand(Opcode::total, total.getLabel()); })
        .Case([&](ir::AccumulateOp sum) {
          Instruction instruction = with_operand(Opcode::accumulate, sum.getWeight());
          instruction.fused = sum.getFused();
          return instruction;
        })
        .Case([&](ir::WriteOp write) {
          Instruction instruction = with_operand(Opcode::write, write.getWeight());
          if (write->hasAttr(ir::kAfterStep)) instruction.arguments.push_back(ir::integer(std::int64_t{1}));
          return instruction;
        })
        .Case([&](ir::ReportOp report) { return with_operand(Opcode::report, report.getMetric()); })
        .Case([&](ir::PredictOp predict) { return with_operand(Opcode::predict, predict.getOutput()); })
        .Default([](mlir::Operation* other) -> Instruction {
          throw std::logic_error(fmt::format("{} has no instruction", ir::describe(other)));
        });
  }

  int define(mlir::Value value, Function& function) {
    function.values.push_back(ir::type_of(value));
    return numbers_[value] = static_cast<int>(function.values.size()) - 1;
  }

  void add_instruction(mlir::Operation& op, Function& function) {
    Instruction instruction = instruction_of(&op);
    std::vector<int> operands;
    for (const mlir::Value operand : op.getOperands()) operands.push_back(numbers_.at(operand));
    renumber(instruction.arguments, operands);
    for (const mlir::Value result : op.getResults())
      instruction.results.push_back(ir::is_tensor(result) && !result.use_empty() ? define(result, function)
                                                                                 : -1);
    instruction.place = ir::describe(ir::place_of(op.getLoc()));
    function.instructions.push_back(std::move(instruction));
  }

  /// Its members stay instructions, for a rank that does not run its kernel.
  void add_fusion(ir::FusionOp op, Function& function) {
    Fusion fusion{.first = static_cast<int>(function.instructions.size()), .reduces = op.getReduces()};
    for (mlir::Operation& member : op.getBody()->without_terminator()) add_instruction(member, function);
    fusion.count = static_cast<int>(function.instructions.size()) - fusion.first;
    fusion.domain =
        static_cast<int>(std::ranges::find(function.values, op.domain_type()) - function.values.begin());
    for (const mlir::Value input : op.inputs())
      fusion.inputs.push_back({numbers_.at(input), op.has_columns(input)});
    for (const auto [output, result] : llvm::zip(op.yielded(), op.getResults())) {
      fusion.outputs.push_back({numbers_.at(output), op.has_columns(output)});
      numbers_[result] = fusion.outputs.back().value;
    }
    function.fusions.push_back(std::move(fusion));
  }

  void add_function(FuncOp op) {
    functions_[op.getSymName()] = static_cast<int>(program_.functions.size());
    Function function{.name = op.getSymName().str(),
                      .chunk = ir::integer_attribute(op, ir::kChunk).value_or(0),
                      .phase = ir::phase_of(op)};
    const auto slot_in = [](mlir::IntegerAttr slot) { return static_cast<int>(slot.getInt()); };
    for (const mlir::BlockArgument argument : op.getArguments()) {
      const auto slot = op.getArgAttrOfType<mlir::IntegerAttr>(argument.getArgNumber(), ir::kSlot);
      function.arguments.push_back({.value = define(argument, function), .slot = slot_in(slot)});
    }
    std::vector<Instruction>& instructions = function.instructions;
    std::size_t loop = 0;
    for (mlir::Operation& inner : op.front().without_terminator()) {
      const std::optional<ir::Tile> tile = ir::tile_of(&inner);
      if (tile && tile != ir::tile_of(inner.getPrevNode())) {
        loop = instructions.size();
        instructions.push_back({.opcode = Opcode::loop,
                                .arguments = {{}, ir::integer(tile->rows), ir::integer(tile->size)},
                                .place = ir::describe(ir::place_of(inner.getLoc()))});
      }
      if (auto fusion = mlir::dyn_cast<ir::FusionOp>(inner)) {
        add_fusion(fusion, function);
      } else if (!mlir::isa<ir::CutOp>(inner)) {
        add_instruction(inner, function);
      }
      if (tile)
        instructions[loop].arguments[0] =
            ir::integer(static_cast<std::int64_t>(instructions.size() - loop - 1));
    }
    for (const auto [index, result] : llvm::enumerate(op.front().getTerminator()->getOperands())) {
      const int slot = slot_in(op.getResultAttrOfType<mlir::IntegerAttr>(index, ir::kSlot));
      function.results.push_back({.value = numbers_.at(result), .slot = slot});
      if (slot >= std::ssize(program_.slots)) program_.slots.resize(slot + 1);
      program_.slots[slot] = {.type = ir::type_of(result), .whole_batch = function.phase == Phase::prepare};
    }
    program_.functions.push_back(std::move(function));
  }

  Action action_of(mlir::Operation* op) const {
    const auto message = [](Action::Kind kind, auto end) {
      return Action{.kind = kind,
                    .index = static_cast<int>(end.getSlot()),
                    .microbatch = static_cast<int>(end.getMicrobatch()),
                    .peer = static_cast<int>(end.getPeer())};
    };
    return llvm::TypeSwitch<mlir::Operation*, Action>(op)
        .Case([&](ir::CallOp call) {
          return Action{.index = functions_.at(call.getFunction()),
                        .microbatch = call.getMicrobatch() ? static_cast<int>(*call.getMicrobatch()) : -1};
        })
        .Case([&](ir::SendOp send) { return message(Action::Kind::send, send); })
        .Case([&](ir::RecvOp receive) { return message(Action::Kind::receive, receive); })
        .Case([&](ir::AllReduceOp sum) {
          Action action{.kind = Action::Kind::all_reduce, .ranks = sum.getRanks().vec()};
          for (const llvm::StringRef name : sum.getWeights().getAsValueRange<mlir::FlatSymbolRefAttr>()) {
            action.weights.push_back(weights_.at(name));
          }
          return action;
        })
        .Default(Action{.kind = Action::Kind::update});
  }

  mlir::ModuleOp module_;
  Emitted emitted_;
  Program& program_;
  llvm::DenseMap<mlir::Value, int> numbers_;
  llvm::StringMap<int> weights_;
  llvm::StringMap<int> functions_;
  llvm::StringSet<> arrays_;
  llvm::DenseMap<std::pair<mlir::Attribute, mlir::Type>, std::string> constant_names_;
};

}  // namespace

Emitted emit_program(mlir::ModuleOp module) { return Emitter(module).run(); }

}  // namespace baton
