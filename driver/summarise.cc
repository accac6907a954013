#include "driver/summarise.h"

#include <fmt/format.h>
#include <llvm/ADT/MapVector.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "driver/throughput.h"
#include "passes/layout/amounts.h"
#include "passes/layout/batch_limits.h"
#include "passes/partition/cuts.h"
#include "passes/schedule/named.h"
#include "passes/tensor/split_tensors.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

std::string regions_in_words(const Layout& layout) {
  mlir::func::FuncOp whole = ir::whole_function(*layout.module);
  std::int64_t bytes = 0;
  for (ir::GatheredOp value : whole.getOps<ir::GatheredOp>())
    bytes += ir::type_of(value).bytes(ir::batch_size_of(*layout.module));
  const char* passes =
      runs_forwards_first(layout.plan.schedule_name, layout.plan.microbatches)
          ? "all micro-batches keep their activations until then"
          : "the forward pass runs a second time for the gradients, which --schedule gpipe trades for memory";
  return fmt::format("{}, so what follows is a whole region, for which every rank gathers {}; {}",
                     whole->getAttrOfType<mlir::StringAttr>(ir::kMeeting).str(), bytes_text(bytes),
                     ir::gathers_for_gradients(*layout.module) ? passes : "no gradient passes through it");
}

void add_batch_notes(const Layout& layout, Summary& summary) {
  const BatchLimits limits = batch_limits(*layout.module);
  const std::int64_t parts = std::int64_t{layout.plan.microbatches} *
                             std::ranges::max(layout.arrangement.replicas) /
                             ir::context_parallel_of(*layout.module);
  if (!limits.batch_norm.empty() && parts > 1 && !layout.arrangement.whole_statistics) {
    const std::int64_t samples = ir::batch_size_of(*layout.module);
    summary.notes.push_back(
        fmt::format("batch norm takes its statistics from each micro-batch of {}, not from all {}; "
                    "--batch-norm whole gives one device's result, with one micro-batch for each replica",
                    counted(llvm::divideCeilSigned(samples, parts), "sample"), samples));
  }
  if (layout.arrangement.whole_statistics && layout.plan.stages.size() > 1) {
    summary.notes.push_back(fmt::format(
        "the stages take turns and are idle meanwhile, since batch norm in {} needs the whole batch at once; "
        "--replicas in place of --stages keeps all ranks busy, and so does --batch-norm microbatch, with "
        "another update than one device's",
        limits.batch_norm));
  }
  if (!limits.coupling.empty() && layout.plan.stages.size() > 1) {
    summary.notes.push_back(fmt::format(
        "the stages take turns, since {}{}", limits.coupling,
        layout.module.get()->hasAttr(ir::kCanBeCut)
            ? "; --microbatches N cuts the batch all the same, and every rank then computes all that follows"
            : ", so the batch cannot be cut into micro-batches"));
  }
  if (ir::whole_function(*layout.module) && parts > 1) summary.notes.push_back(regions_in_words(layout));
  if (const auto totals = ir::step_function(*layout.module).getOps<ir::TotalOp>();
      !totals.empty() && parts > 1) {
    summary.notes.push_back(fmt::format(
        "the loss needs the whole batch's sum at {}, so each step first runs the forward pass up to there",
        ir::describe(ir::place_of((*totals.begin()).getLoc()))));
  }
}

/// A weight phase that has become part of its backward phase is shown as that.
void add_tasks(const Layout& layout, Summary& summary) {
  const int width = std::ranges::max(layout.arrangement.replicas);
  std::map<std::tuple<int, Phase, int>, CallMemory> calls;
  for (const StageMemory& stage : layout.memory) {
    for (CallMemory call : stage.calls) {
      CallMemory& known = calls[{call.chunk, call.phase, call.microbatch / width}];
      call.peak_bytes = std::max(call.peak_bytes, known.peak_bytes);
      known = call;
    }
  }
  std::map<int, std::size_t> latest_of_stage;
  for (const Task& task : layout.plan.schedule.tasks) {
    const int stage = layout.plan.schedule.stage_of_chunk[task.chunk];
    if (const auto call = calls.find({task.chunk, task.phase, task.microbatch}); call != calls.end()) {
      latest_of_stage[stage] = summary.tasks.size();
      summary.tasks.push_back({task.chunk, task.phase, task.microbatch, task.start, task.end,
                               call->second.peak_bytes, call->second.held_bytes});
    } else if (task.phase == Phase::weight && task.end > task.start && latest_of_stage.contains(stage)) {
      summary.tasks[latest_of_stage[stage]].end = task.end;
    }
  }
}

void add_weight_notes(const Layout& layout, Summary& summary) {
  const std::vector<Weight> weights = ir::declared_weights(*layout.module);
  if (std::ranges::any_of(weights, &Weight::is_meta))
    summary.notes.emplace_back("the model file lacks the values of weights, so a run needs --init-from");
  const auto may_underflow = [](const Weight& weight) {
    return weight.role == WeightRole::trained && weight.computed_type() == DType::f16;
  };
  if (std::ranges::any_of(weights, may_underflow) && !layout.module.get()->hasAttr(ir::kScaledLoss))
    summary.notes.emplace_back(
        "small gradients vanish in fp16; --precision fp16 scales the loss against that");
}

/// One line for each reason that several weights have in common.
void add_split(mlir::ModuleOp module, Summary& summary) {
  summary.split_share = split_share(module);
  summary.splits_sequence = module->hasAttr(kSplitSequence);
  llvm::MapVector<std::string, std::vector<std::string>, std::map<std::string, unsigned>> groups;
  for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
    if (!weight.declaration().is_parameter()) continue;
    const auto given = weight->getAttrOfType<mlir::StringAttr>(kSplitReason);
    const std::string name = weight.getSymName().str();
    if (!weight.getSplit()) {
      groups["whole, " + (given ? "being " + given.str() : "since no split product or region reads them")]
          .push_back(name);
    } else if (given) {
      groups["split on their own, at the price of a collective each; `baton inspect --weights` says why"]
          .push_back(name);
    }
    if (given) summary.weight_reasons[name] = given.str();
  }
  for (const auto& [reason, names] : groups)
    summary.split_reasons.push_back(fmt::format("{}: {}", first_few(names), reason));
}

}  // namespace

void summarise_layout(const Layout& layout, const LayoutRequest& request, const CostModel& costs,
                      Summary& summary) {
  const Plan& plan = layout.plan;
  const Blocks blocks(*layout.module);
  if (const auto loss = blocks.module()->getAttrOfType<mlir::StringAttr>(ir::kLossChoice))
    summary.loss = loss.str();
  summary.schedule = plan.schedule_name == "searched" ? "a searched schedule" : plan.schedule_name;
  summary.microbatches = plan.microbatches;
  summary.step_seconds = plan.step_seconds;
  summary.idle_share = idle_share(plan);
  summary.throughput = throughput_of(layout, costs.device);
  summary.measured_costs = costs.table.has_value();
  summary.optimizer_states = request.optimizer_states;
  summary.modules = cuttable_modules(blocks);
  for (int block = 0; block < blocks.count(); ++block) {
    mlir::Operation* op = blocks.anchor(block);
    if (op->hasAttr(ir::kRecompute) && !op->hasAttr(ir::kRematerialized) && !is_alias(op))
      ++summary.recomputed_operations;
  }
  for (std::size_t chunk = 0; chunk <= plan.cuts.size(); ++chunk) {
    const int first = chunk == 0 ? 0 : plan.cuts[chunk - 1];
    const int end = chunk == plan.cuts.size() ? blocks.count() : plan.cuts[chunk];
    summary.chunks.push_back(
        {.stage = plan.schedule.stage_of_chunk[chunk], .modules = describe_span(blocks, first, end)});
  }
  for (const auto& [replicas, estimate, memory] :
       llvm::zip(layout.arrangement.replicas, plan.stages, layout.memory)) {
    summary.stages.push_back({.replicas = replicas,
                              .parameters = memory.parameters,
                              .busy_seconds = estimate.busy_seconds,
                              .peak_bytes = memory.total(),
                              .weight_bytes = memory.weights,
                              .gradient_bytes = memory.gradients,
                              .optimizer_bytes = memory.optimizer,
                              .batch_bytes = memory.batch,
                              .activation_bytes = memory.activations,
                              .message_bytes = memory.messages});
  }
  add_tasks(layout, summary);
  add_batch_notes(layout, summary);
  add_weight_notes(layout, summary);
  if (ir::tensor_parallel_of(*layout.module) > 1) add_split(*layout.module, summary);
  if (request.shard > Sharding::optimizer && layout.arrangement.shard == Sharding::optimizer)
    summary.notes.emplace_back(
        "the stages have different numbers of replicas, so only the optimizer's state is sharded");
}

void summarise_program(const Program& program, const Model& model, Summary& summary) {
  const std::int64_t samples = program.samples_of(0, program.batch_size).count;
  for (const RankProgram& rank : program.ranks) {
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::send || action.microbatch != 0 || rank.tensor_rank != 0) continue;
      summary.stages[rank.stage].sent_bytes += program.slots[action.index].type.bytes(samples);
    }
  }
  for (const ModelWeight& weight : model.weights()) {
    if (!weight.reason.empty()) summary.weight_reasons[weight.name] = weight.reason;
  }
  for (std::string& note : model.notes()) {
    if (!llvm::is_contained(summary.notes, note)) summary.notes.push_back(std::move(note));
  }
}

}  // namespace baton
