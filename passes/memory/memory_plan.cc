#include "passes/memory/memory_plan.h"

#include <deque>
#include <memory>
#include <ranges>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/memory/footprint.h"
#include "passes/partition/state_bytes.h"
#include "passes/schedule/named.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using mlir::func::FuncOp;

struct Bytes {
  std::int64_t activations = 0;
  std::int64_t messages = 0;

  std::int64_t all() const { return activations + messages; }
  Bytes operator+(Bytes other) const { return {activations + other.activations, messages + other.messages}; }
  Bytes operator-(Bytes other) const { return {activations - other.activations, messages - other.messages}; }
};

/// How much more a rank holds than before a call. Micro-batches share no tensor, so it is the same for each.
struct Growth {
  Bytes at_peak;
  Bytes after_call;
  Bytes after_sends;
};

/// Counts its bytes for as long as it lives.
class Buffer {
 public:
  Buffer(std::int64_t& account, std::int64_t bytes) : account_(account), bytes_(bytes) { account_ += bytes_; }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { account_ -= bytes_; }

 private:
  std::int64_t& account_;
  std::int64_t bytes_;
};

/// Follows one micro-batch through the calls and messages of a stage.
class StageWalk {
 public:
  explicit StageWalk(int whole_batch_slots) : whole_batch_slots_(whole_batch_slots) {}

  /// Before the walk, for each of the stage's functions.
  void expect(const Footprint& print) {
    for (const int slot : print.argument_slots) ++cells_[slot].reads_left;
    for (const Message& message : print.messages) ++cells_[message.slot].reads_left;
  }

  void receive(int slot, std::int64_t bytes) {
    cells_[slot].buffer = std::make_shared<Buffer>(held_.messages, bytes);
  }

  Growth call(const Footprint& print) {
    const Bytes before = held_;
    Growth growth;
    std::vector<std::shared_ptr<Buffer>> values(print.values);
    for (const auto [index, slot] : llvm::enumerate(print.argument_slots)) values[index] = take(slot);
    for (const auto& [value, bytes, base] : print.events) {
      if (base >= 0) {
        values[value] = values[base];
      } else {
        values[value] = bytes > 0 ? std::make_shared<Buffer>(held_.activations, bytes) : nullptr;
      }
      if ((held_ - before).all() > growth.at_peak.all()) growth.at_peak = held_ - before;
    }
    for (const auto [value, slot] : print.results) {
      if (Cell& filled = cells_[slot]; filled.reads_left > 0) filled.buffer = values[value];
    }
    values.clear();
    growth.after_call = held_ - before;
    for (const Message& message : print.messages) take(message.slot);
    growth.after_sends = held_ - before;
    return growth;
  }

 private:
  struct Cell {
    std::shared_ptr<Buffer> buffer;
    int reads_left = 0;
  };

  /// What is made for the whole batch stays for the whole step.
  std::shared_ptr<Buffer> take(int slot) {
    Cell& cell = cells_[slot];
    return --cell.reads_left > 0 || slot < whole_batch_slots_ ? cell.buffer : std::move(cell.buffer);
  }

  int whole_batch_slots_;
  Bytes held_;
  llvm::DenseMap<int, Cell> cells_;
};

void add_state(StageMemory& memory, const std::vector<const Footprint*>& called,
               const mlir::SymbolTable& symbols, const StateOptions& options) {
  llvm::StringMap<std::set<DType>> weights;
  llvm::StringMap<std::int64_t> inputs;
  for (const Footprint* print : called) {
    memory.weights = std::max(memory.weights, print->gathered_bytes);
    memory.activations += print->kept_chunk_bytes;
    memory.gradients = std::max(memory.gradients, print->open_gradient_bytes);
    for (const auto& weight : print->weights)
      weights[weight.getKey()].insert(weight.getValue().begin(), weight.getValue().end());
    for (const auto& input : print->input_bytes) inputs[input.getKey()] = input.getValue();
  }
  for (const auto& input : inputs) memory.batch += input.getValue();
  std::int64_t largest_casts = 0;
  for (const auto& entry : weights) {
    const Weight weight = symbols.lookup<ir::WeightOp>(entry.getKey()).declaration();
    const StateBytes bytes(weight, options);
    memory.weights += bytes.values;
    memory.gradients += bytes.gradients;
    memory.optimizer += bytes.optimizer;
    if (!weight.is_parameter()) continue;
    memory.parameters += weight.type.elements(0);
    std::int64_t casts = 0;
    for (const DType read_as : entry.getValue())
      casts +=
          read_as == weight.computed_type() || weight.quantization ? 0 : weight.type.as(read_as).bytes(0);
    if (options.shard != Sharding::full) memory.weights += casts;
    largest_casts = std::max(largest_casts, casts);
  }
  if (options.shard == Sharding::full) memory.weights += largest_casts;
}

class MemoryPlanner {
 public:
  MemoryPlanner(mlir::ModuleOp module, const Plan& plan, const std::vector<int>& replicas)
      : on_gpu_(module->hasAttr(ir::kForGpu)),
        schedule_(plan.schedule),
        replicas_(replicas),
        width_(std::ranges::max(replicas)),
        samples_(llvm::divideCeilSigned(ir::batch_size_of(module), std::int64_t{plan.microbatches} * width_ /
                                                                       ir::context_parallel_of(module))),
        callees_(schedule_.stage_of_chunk.size()),
        called_(replicas.size()),
        held_(replicas.size()),
        stages_(replicas.size()) {
    const Messages messages(module, schedule_.stage_of_chunk);
    const ShardUnits units(module);
    const std::array once = {ir::prepare_function(module), ir::whole_function(module)};
    int whole_batch_slots = 0;
    for (FuncOp function : once)
      whole_batch_slots += function ? static_cast<int>(function.getNumResults()) : 0;
    while (walks_.size() < replicas.size()) walks_.emplace_back(whole_batch_slots);
    for (const FuncOp function : module.getOps<FuncOp>()) {
      const std::optional<int> stage = messages.stage_of(function);
      if (!stage && !llvm::is_contained(once, function)) continue;
      Footprint& print =
          footprints_.emplace_back(footprint_of(function, samples_, ir::batch_size_of(module)));
      print.messages = messages.from(function);
      units.follow_moves(function, replicas.front(), print);
      if (function == once[1]) whole_region_ = &print;
      if (!stage) continue;
      callee_of(print.chunk, print.phase).print = &print;
      called_[*stage].push_back(&print);
      walks_[*stage].expect(print);
    }
    for (const Footprint& print : footprints_) {
      if (print.phase == Phase::prepare && &print != whole_region_) call_prepare(print);
    }
    if (!ir::gathers_for_gradients(module) || !runs_forwards_first(plan.schedule_name, plan.microbatches))
      call_whole_region();
  }

  std::vector<StageMemory> run(const mlir::SymbolTable& symbols, int optimizer_states, Sharding shard) {
    // Among equal counts, first replicas meet only each other.
    const int copies = std::ranges::min(replicas_) == width_ ? 1 : width_;
    for (const Task& task : schedule_.tasks) {
      Callee& callee = callee_of(task.chunk, task.phase);
      if (callee.print == nullptr) continue;
      if (task.phase != Phase::forward) call_whole_region();
      const int stage = schedule_.stage_of_chunk[task.chunk];
      if (task.microbatch == 0) walk(callee, stage);
      // The micro-batches are numbered as `distribute` does it.
      for (int copy = 0; copy < copies; ++copy) repeat(callee, stage, (task.microbatch * width_) + copy);
    }
    if (on_gpu_) add_open_sends();
    for (std::size_t stage = 0; stage < stages_.size(); ++stage)
      add_state(stages_[stage], called_[stage], symbols, {optimizer_states, shard, replicas_[stage]});
    return std::move(stages_);
  }

 private:
  struct Callee {
    const Footprint* print = nullptr;
    Growth growth;
    /// The stage and the bytes of each message.
    std::vector<std::pair<int, std::int64_t>> sent;
  };

  /// The latest sends of one rank to one peer, whose tensors NCCL may still need.
  struct OpenSends {
    std::deque<std::int64_t> sizes;
    std::int64_t bytes = 0;
    std::int64_t most_bytes = 0;
  };

  Callee& callee_of(int chunk, Phase phase) { return callees_[chunk].at(static_cast<std::size_t>(phase)); }

  /// Each stage that needs one of its results calls it.
  void call_prepare(const Footprint& print) {
    const auto users = std::views::transform(print.messages, &Message::stage);
    for (const int stage : std::set(users.begin(), users.end())) {
      called_[stage].push_back(&print);
      grow(stage, print, walks_[stage].call(print), 0);
    }
  }

  /// On all stages, unless that has been done.
  void call_whole_region() {
    const Footprint* print = std::exchange(whole_region_, nullptr);
    for (int stage = 0; print != nullptr && stage < std::ssize(stages_); ++stage) {
      called_[stage].push_back(print);
      grow(stage, *print, walks_[stage].call(*print), 0);
    }
  }

  void walk(Callee& callee, int stage) {
    callee.growth = walks_[stage].call(*callee.print);
    for (const auto& [slot, peer, type] : callee.print->messages)
      walks_[peer].receive(slot, callee.sent.emplace_back(peer, type.getTensor().bytes(samples_)).second);
  }

  void repeat(const Callee& callee, int stage, int microbatch) {
    if (microbatch % replicas_[stage] == 0) {
      grow(stage, *callee.print, callee.growth, microbatch);
      if (on_gpu_) note_sends(callee, stage);
    }
    for (const auto& [peer, bytes] : callee.sent)
      held_[peer].messages += microbatch % replicas_[peer] == 0 ? bytes : 0;
  }

  void note_sends(const Callee& callee, int stage) {
    for (const auto& [peer, bytes] : callee.sent) {
      OpenSends& open = open_sends_[{stage, peer}];
      open.bytes += open.sizes.emplace_back(bytes);
      if (std::ssize(open.sizes) > kMostOpenSends) {
        open.bytes -= open.sizes.front();
        open.sizes.pop_front();
      }
      open.most_bytes = std::max(open.most_bytes, open.bytes);
    }
  }

  void add_open_sends() {
    for (const auto& [ends, open] : open_sends_) stages_[ends.first].messages += open.most_bytes;
  }

  void grow(int stage, const Footprint& print, const Growth& growth, int microbatch) {
    StageMemory& memory = stages_[stage];
    const Bytes peak = held_[stage] + growth.at_peak;
    if (peak.all() > memory.activations + memory.messages)
      std::tie(memory.activations, memory.messages) = std::pair(peak.activations, peak.messages);
    memory.calls.push_back(
        {print.chunk, print.phase, microbatch, peak.all(), (held_[stage] + growth.after_call).all()});
    held_[stage] = held_[stage] + growth.after_sends;
  }

  bool on_gpu_;
  const Schedule& schedule_;
  const std::vector<int>& replicas_;
  int width_;
  std::int64_t samples_;
  std::deque<Footprint> footprints_;
  const Footprint* whole_region_ = nullptr;
  /// By chunk and phase.
  std::vector<std::array<Callee, 4>> callees_;
  std::map<std::pair<int, int>, OpenSends> open_sends_;
  // The rest is by stage.
  std::vector<std::vector<const Footprint*>> called_;
  std::deque<StageWalk> walks_;
  std::vector<Bytes> held_;
  std::vector<StageMemory> stages_;
};

}  // namespace

std::vector<StageMemory> plan_memory(mlir::ModuleOp module, const Plan& plan,
                                     const std::vector<int>& replicas, int optimizer_states, Sharding shard) {
  return MemoryPlanner(module, plan, replicas).run(mlir::SymbolTable(module), optimizer_states, shard);
}

}  // namespace baton
