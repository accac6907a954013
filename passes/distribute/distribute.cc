#include "passes/distribute/distribute.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/distribute/messages.h"
#include "passes/distribute/schedule_op.h"
#include "passes/schedule/named.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using mlir::func::FuncOp;

/// Bounds what a transport needs at once for a reduction.
constexpr std::int64_t kBucketBytes = std::int64_t{32} << 20;

struct Callee {
  FuncOp function;
  int stage = 0;
  std::vector<Message> messages;
  mlir::Operation* last_task = nullptr;
  std::size_t last_position = 0;
  /// The weights whose gradients are whole after the last call, by the ranks that hold them.
  std::map<std::vector<int>, std::vector<ir::WeightOp>> finished;
};

class Distributor {
 public:
  Distributor(mlir::ModuleOp module, const Grid& grid)
      : module_(module), schedule_(schedule_of(module)), builder_(module), location_(module.getLoc()) {
    add_ranks(grid);
    find_callees();
    find_reductions();
  }

  void run() {
    for (tensor_rank_ = 0; tensor_rank_ < tensor_parallel_; ++tensor_rank_) add_actions();
  }

 private:
  void add_actions() {
    for (const int stage : preparers_) {
      for (const int rank : ranks_[stage])
        at(rank).create<ir::CallOp>(location_, ir::kPrepareFunction, nullptr);
    }
    const bool waits = ir::gathers_for_gradients(module_);
    auto tasks = llvm::to_vector(schedule_.getOps<ir::TaskOp>());
    const auto before_region =
        std::ranges::stable_partition(tasks, [&](ir::TaskOp task) {
          return !waits ||
                 (task.getPhase() == ir::name_of(Phase::forward) &&
                  runs_forwards_first(schedule_.getKind(), static_cast<int>(schedule_.getMicrobatches())));
        }).begin();
    std::for_each(tasks.begin(), before_region, [&](ir::TaskOp task) { add_task(task); });
    for (int rank = 0; ir::whole_function(module_) && rank < std::ssize(blocks_); rank += tensor_parallel_)
      at(rank).create<ir::CallOp>(location_, ir::kWholeFunction, nullptr);
    std::for_each(before_region, tasks.end(), [&](ir::TaskOp task) { add_task(task); });
    for (int rank = 0; rank < std::ssize(blocks_); rank += tensor_parallel_)
      at(rank).create<ir::UpdateOp>(location_);
  }

  void add_task(ir::TaskOp task) {
    const Callee* callee = callee_of(task);
    if (callee == nullptr) return;
    const int chunks = ir::sequence_chunks_of(module_);
    const int sharers = ir::context_parallel_of(module_);
    const auto turn = static_cast<int>(task.getMicrobatch());
    // A sequence's gradients flow from its later chunks to the earlier ones.
    const int chunk =
        task.getPhase() == ir::name_of(Phase::forward) ? turn % chunks : chunks - 1 - (turn % chunks);
    for (int copy = 0; copy < width_; ++copy) {
      const int place = (turn / chunks * width_) + copy;
      call(*callee, place, (((place / sharers * chunks) + chunk) * sharers) + (place % sharers));
    }
    if (callee->last_task != task) return;
    for (const auto& [holders, weights] : callee->finished) reduce(weights, holders);
  }

  void add_ranks(const Grid& grid) {
    const int count = std::ranges::max(schedule_.getStages()) + 1;
    std::vector<int> replicas = grid.replicas;
    if (replicas.size() == 1) replicas.resize(count, replicas.front());
    if (std::ssize(replicas) != count || std::ranges::min(replicas) < 1) {
      throw UserError(fmt::format("the replica counts {} do not fit {} stages", grid.replicas, count),
                      "give one positive count, or one for each stage");
    }
    width_ = std::ranges::max(replicas);
    ranks_.resize(count);
    builder_.setInsertionPointToEnd(module_.getBody());
    for (const auto& [stage, replica] : Grid{replicas, grid.replicas_adjacent}.places()) {
      ranks_[stage].push_back(static_cast<int>(blocks_.size()));
      replicas_.push_back(replica);
      for (int tensor_rank = 0; tensor_rank < tensor_parallel_; ++tensor_rank) {
        auto rank = builder_.create<ir::RankOp>(location_, stage, replica);
        if (tensor_rank > 0) rank.setTensorRank(tensor_rank);
        blocks_.push_back(&rank.getActions().emplaceBlock());
      }
    }
  }

  void find_callees() {
    const Messages messages(module_, schedule_.getStages());
    for (const FuncOp function : module_.getOps<FuncOp>()) {
      if (const std::optional<int> stage = messages.stage_of(function))
        callees_[{*ir::integer_attribute(function, ir::kChunk), ir::phase_of(function)}] = {
            function, *stage, messages.from(function)};
    }
    if (const FuncOp prepare = ir::prepare_function(module_)) {
      for (const Message& message : messages.from(prepare)) preparers_.insert(message.stage);
    }
    std::size_t position = 0;
    for (const ir::TaskOp task : schedule_.getOps<ir::TaskOp>()) {
      if (Callee* callee = callee_of(task)) {
        callee->last_task = task;
        callee->last_position = ++position;
      }
    }
  }

  Callee* callee_of(ir::TaskOp task) {
    const auto found = callees_.find({static_cast<int>(task.getChunk()), *ir::phase_named(task.getPhase())});
    return found == callees_.end() ? nullptr : &found->second;
  }

  void find_reductions() {
    llvm::StringMap<std::set<int>> holders;
    llvm::StringMap<Callee*> finishers;
    llvm::StringMap<int> finished_as;
    int sums = 0;
    const auto hold = [&](llvm::StringRef weight, int stage) {
      holders[weight].insert(ranks_[stage].begin(), ranks_[stage].end());
    };
    for (auto& [key, callee] : callees_) {
      for (ir::ReadOp read : callee.function.getOps<ir::ReadOp>()) hold(read.getWeight(), callee.stage);
      for (ir::AccumulateOp sum : callee.function.getOps<ir::AccumulateOp>()) {
        hold(sum.getWeight(), callee.stage);
        Callee*& last = finishers[sum.getWeight()];
        if (last == nullptr || last->last_position < callee.last_position) last = &callee;
        if (last == &callee) finished_as[sum.getWeight()] = ++sums;
      }
    }
    for (const int stage : preparers_) {
      for (ir::ReadOp read : ir::prepare_function(module_).getOps<ir::ReadOp>())
        hold(read.getWeight(), stage);
    }
    // In this order, a rank can start on the first buckets while it works on the others' gradients.
    auto weights = llvm::to_vector(module_.getOps<ir::WeightOp>());
    std::ranges::stable_sort(weights, {},
                             [&](ir::WeightOp weight) { return finished_as.lookup(weight.getSymName()); });
    for (ir::WeightOp weight : weights) {
      const std::set<int>& ranks = holders[weight.getSymName()];
      Callee* last = finishers.lookup(weight.getSymName());
      if (last == nullptr) continue;
      const WeightPlacement placement = weight.placement();
      std::vector<std::vector<int>> alike(placement.expert.parts);
      for (const int rank : ranks)
        alike[placement.expert_part(replicas_[rank / tensor_parallel_])].push_back(rank);
      for (const std::vector<int>& group : alike) {
        if (group.size() > 1) last->finished[group].push_back(weight);
      }
    }
  }

  mlir::OpBuilder& at(int rank) {
    builder_.setInsertionPointToEnd(blocks_[rank + tensor_rank_]);
    return builder_;
  }

  int rank_of(int stage, int place) const { return ranks_[stage][place % ranks_[stage].size()]; }

  /// The replicas take the places in turn. All chunks of a sequence have the same.
  void call(const Callee& callee, int place, int microbatch) {
    const int rank = rank_of(callee.stage, place);
    at(rank).create<ir::CallOp>(location_, FuncOp(callee.function).getSymName(),
                                builder_.getI32IntegerAttr(microbatch));
    for (const auto& [slot, stage, type] : callee.messages) {
      const int peer = rank_of(stage, place);
      at(rank).create<ir::SendOp>(location_, slot, microbatch, peer + tensor_rank_, type);
      at(peer).create<ir::RecvOp>(location_, slot, microbatch, rank + tensor_rank_, type);
    }
  }

  void reduce(const std::vector<ir::WeightOp>& weights, const std::vector<int>& holders) {
    std::vector<int> members = holders;
    for (int& member : members) member += tensor_rank_;
    std::vector<mlir::Attribute> bucket;
    std::int64_t bytes = 0;
    for (ir::WeightOp weight : weights) {
      bucket.push_back(mlir::FlatSymbolRefAttr::get(weight));
      bytes += weight.declaration().gradient_bytes();
      if (bytes < kBucketBytes && weight != weights.back()) continue;
      for (const int rank : holders)
        at(rank).create<ir::AllReduceOp>(location_, builder_.getArrayAttr(bucket), members);
      bucket.clear();
      bytes = 0;
    }
  }

  mlir::ModuleOp module_;
  ir::ScheduleOp schedule_;
  mlir::OpBuilder builder_;
  mlir::Location location_;
  /// The most replicas of any stage.
  int width_ = 1;
  int tensor_parallel_ = ir::tensor_parallel_of(module_);
  /// The tensor rank whose actions are being added. Lists of ranks name those of tensor rank 0.
  int tensor_rank_ = 0;
  /// By stage and replica.
  std::vector<std::vector<int>> ranks_;
  /// By rank, counting only those of tensor rank 0.
  std::vector<int> replicas_;
  std::vector<mlir::Block*> blocks_;
  std::map<std::pair<int, Phase>, Callee> callees_;
  /// The stages that need a result of the prepare function.
  std::set<int> preparers_;
};

}  // namespace

void distribute(mlir::ModuleOp module, const Grid& grid) { Distributor(module, grid).run(); }

}  // namespace baton
