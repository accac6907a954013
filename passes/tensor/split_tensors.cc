#include "passes/tensor/split_tensors.h"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/sharding/pieces.h"
#include "passes/tensor/around_experts.h"
#include "passes/tensor/rewrite.h"

namespace baton {
namespace {

using namespace tensor;

/// The smallest weights, up to this share of all, are not worth collectives of their own.
constexpr double kShareLeftWhole = 0.02;
/// How often a fused weight may repeat its segments where no cut shows them, as in a reshape to [3, heads,
/// width].
constexpr std::array kRepeats = {2, 3, 4, 6, 12};

/// A call's operand that is a weight.
struct Seed {
  ir::OperatorCall call;
  mlir::Value weight;
  /// Why it is in no region.
  std::string obstacle;

  std::int64_t length(std::int64_t axis) const { return ir::type_of(weight).shape[axis].fixed; }
  std::int64_t elements() const { return ir::type_of(weight).elements(0); }
};

class WeightSplitter {
 public:
  WeightSplitter(mlir::ModuleOp module, int tensor_parallel)
      : module_(module), symbols_(module), tensor_parallel_(tensor_parallel), origins_(module) {}

  void run() {
    std::vector<Seed> seeds = find_seeds();
    for (Seed& seed : seeds) {
      if (is_open(seed) && !operators::has(seed.call, operators::kEmbedding)) find_region(seed);
    }
    std::erase_if(seeds, [&](const Seed& seed) { return !is_open(seed); });
    std::ranges::stable_sort(seeds, {}, &Seed::elements);
    double allowance = 0;
    for (const Weight& weight : ir::declared_weights(module_))
      allowance += weight.is_parameter() ? kShareLeftWhole * static_cast<double>(weight.type.elements(0)) : 0;
    for (const Seed& seed : seeds) {
      allowance -= static_cast<double>(seed.elements());
      if (allowance >= 0) {
        explain(seed, "too small to be worth a collective");
      } else if (is_open(seed)) {
        split_alone(seed);
      }
    }
    rewrite(module_, settled_, origins_);
  }

 private:
  std::vector<Seed> find_seeds() const {
    std::vector<Seed> seeds;
    llvm::DenseSet<mlir::Value> seen;
    for (ir::OperatorCall call : ir::step_function(module_).getOps<ir::OperatorCall>()) {
      if (operators::of(call).matmuls == nullptr && !operators::has(call, operators::kEmbedding)) continue;
      for (const mlir::Value operand : call.getOperands()) {
        const TensorType& type = ir::type_of(operand);
        if (origins_.is_weight(operand) && type.shape.size() > 1 && type.elements(1) > 0 &&
            seen.insert(operand).second)
          seeds.push_back({call, operand});
      }
    }
    return seeds;
  }

  bool is_open(const Seed& seed) const {
    return !settled_.flows.contains(seed.call) && !settled_.values.contains(seed.weight);
  }

  /// The axes of the weight along which the call needs that exchange, the last first.
  std::vector<std::int64_t> axes_for(const Seed& seed, Exchange exchange) const {
    std::vector<std::int64_t> axes;
    for (std::int64_t axis = ir::rank_of(seed.weight); axis-- > 0;) {
      if (seed.length(axis) < tensor_parallel_ || !ir::type_of(seed.weight).shape[axis].is_fixed()) continue;
      const std::optional<Flow> flow =
          tensor::follow(seed.call, seed.weight, Placement::along(axis, kOne, {.fixed = seed.length(axis)}));
      if (flow && exchange_after(seed.call, *flow) == exchange) axes.push_back(axis);
    }
    return axes;
  }

  /// Settles the region if nothing stands in its way. Returns what does.
  std::optional<mlir::OpOperand*> attempt(const Seed& seed, const Split& split, Reach reach, Region& region) {
    region = grow(seed.weight, split, reach, settled_, origins_);
    if (!region.obstacles.empty()) return region.obstacles.front();
    // More sums than columns are a split of the residual stream, which would exchange at every product.
    if (!region.placements.flows.contains(seed.call) ||
        (reach == Reach::region && spare_columns(region, origins_) < 0))
      return nullptr;
    settled_.add(region.placements);
    return std::nullopt;
  }

  void find_region(Seed& seed) {
    for (const std::int64_t axis : axes_for(seed, Exchange::none)) {
      const std::int64_t length = seed.length(axis);
      Region region;
      std::optional<mlir::OpOperand*> obstacle;
      // Each slice that stands in the way shows more of a fused weight's segments.
      std::set<std::int64_t> ends = {length};
      for (std::size_t known = 0; known < ends.size();) {
        known = ends.size();
        std::vector<std::int64_t> segments;
        std::adjacent_difference(ends.begin(), ends.end(), std::back_inserter(segments));
        const Split split = sharding::make_split(axis, segments, tensor_parallel_);
        if (known > 1 && split.is_padded()) break;
        if (obstacle = attempt(seed, split, Reach::region, region); !obstacle) return;
        if (*obstacle == nullptr) break;
        seed.obstacle = ir::describe((*obstacle)->getOwner());
        const std::int64_t cut_axis = region.placements.values.at((*obstacle)->get()).axis;
        auto cutter = mlir::dyn_cast<ir::OperatorCall>((*obstacle)->getOwner());
        if (!cutter || ir::type_of((*obstacle)->get()).shape[cut_axis].fixed != length) break;
        for (const std::int64_t cut : sharding::cuts_along(cutter, cut_axis))
          ends.insert(std::min(cut, length));
      }
      for (const std::int64_t repeats : kRepeats) {
        if (length % (repeats * tensor_parallel_) == 0 &&
            !attempt(seed, {axis, {length / repeats}, tensor_parallel_}, Reach::region, region))
          return;
      }
    }
  }

  void split_alone(const Seed& seed) {
    Region region;
    for (const bool padded : {false, true}) {
      for (const Exchange exchange : {Exchange::lookup, Exchange::none, Exchange::sum}) {
        for (const std::int64_t axis : axes_for(seed, exchange)) {
          const Split split{axis, {seed.length(axis)}, tensor_parallel_};
          if (split.is_padded() != padded || attempt(seed, split, Reach::weight, region)) continue;
          if (!seed.obstacle.empty())
            explain(seed, fmt::format("{} needs all of its outputs", seed.obstacle));
          return;
        }
      }
    }
    const bool is_stored_split = !seed.weight.getDefiningOp<ir::ReadOp>() && split_source(seed);
    explain(seed, is_stored_split ? fmt::format("{} needs all of it", ir::describe(seed.call))
                                  : fmt::format("of no size that {} ranks can split", tensor_parallel_));
  }

  /// A weight that is computed, as by weight norm, is made anew for each micro-batch anyway. So its parameter
  /// is gathered for that, and each rank keeps only a part of it and of its optimizer state.
  bool split_source(const Seed& seed) {
    for (mlir::Operation* source : ir::sources_of(seed.weight)) {
      auto read = mlir::dyn_cast<ir::ReadOp>(source);
      if (!read || !origins_.is_weight(read) || ir::type_of(read).elements(0) != seed.elements()) continue;
      const std::int64_t length = ir::type_of(read).shape[0].fixed;
      if (length % tensor_parallel_ == 0)
        return settled_.values.try_emplace(read, Placement::of(Split{0, {length}, tensor_parallel_})).second;
    }
    return false;
  }

  void explain(const Seed& seed, const std::string& reason) {
    for (mlir::Operation* source : ir::sources_of(seed.weight)) {
      if (auto read = mlir::dyn_cast<ir::ReadOp>(source))
        symbols_.lookup(read.getWeight())
            ->setAttr(kSplitReason, mlir::StringAttr::get(module_.getContext(), reason));
    }
  }

  mlir::ModuleOp module_;
  mlir::SymbolTable symbols_;
  int tensor_parallel_;
  Origins origins_;
  Placements settled_;
};

/// The tokens of a sample: flattened with the samples, or an axis of their own after them.
Split along_sequence(const TensorType& type, int tensor_parallel) {
  if (type.shape.size() < 2 || type.shape[0].fixed != 0 || type.has_variables()) return {};
  const bool is_flat = type.shape[0].per_sample > 1;
  const std::int64_t length = is_flat ? type.shape[0].per_sample : type.shape[1].fixed;
  if ((!is_flat && type.shape.size() != 3) || length == 0 || length % tensor_parallel != 0) return {};
  return {is_flat ? 0 : 1, {length}, tensor_parallel};
}

/// Between regions every rank would compute the same. Split by tokens, each all-reduce becomes a
/// reduce-scatter and an all-gather, which send as much.
void split_sequences(mlir::ModuleOp module, int tensor_parallel) {
  const Origins origins(module);
  Placements settled;
  llvm::DenseSet<mlir::Value> tried;
  for (ir::CollectiveOp sum : ir::step_function(module).getOps<ir::CollectiveOp>()) {
    const Split split = along_sequence(ir::type_of(sum), tensor_parallel);
    if (sum.getKind() != "all_reduce" || !split || tried.contains(sum)) continue;
    const Region region = grow(sum, split, Reach::sequence, settled, origins);
    std::size_t scattered = 0;
    for (const mlir::Value value : llvm::make_first_range(region.placements.values)) {
      if (!ir::collective_making(value, "all_reduce")) continue;
      tried.insert(value);
      ++scattered;
    }
    const std::size_t added = region.obstacles.size() + region.sliced.size();
    if (scattered > 1 && 2 * added <= scattered) settled.add(region.placements);
  }
  if (settled.flows.empty()) return;
  rewrite(module, settled, origins);
  module->setAttr(kSplitSequence, mlir::UnitAttr::get(module.getContext()));
}

}  // namespace

void split_tensors(mlir::ModuleOp module, int tensor_parallel) {
  if (tensor_parallel == 1) return;
  ir::set_integer_attribute(module, ir::kTensorParallel, tensor_parallel);
  WeightSplitter(module, tensor_parallel).run();
  move_collectives_around_experts(module);
  if (ir::sequence_parts_of(module) == 1) split_sequences(module, tensor_parallel);
}

double split_share(mlir::ModuleOp module) {
  double all = 0;
  double split = 0;
  for (const Weight& weight : ir::declared_weights(module)) {
    const double elements = weight.is_parameter() ? static_cast<double>(weight.type.elements(0)) : 0;
    all += elements;
    split += weight.placement.tensor ? elements : 0;
  }
  return all > 0 ? split / all : 0;
}

}  // namespace baton
