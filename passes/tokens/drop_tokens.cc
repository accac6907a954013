#include "passes/tokens/drop_tokens.h"

#include <fmt/format.h>

#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/tokens/packing.h"
#include "passes/tokens/prefixes.h"
#include "passes/tokens/sequence_parts.h"

namespace baton {
namespace {

using namespace tokens;

/// Less than this share of the FLOPs does not pay for moving the tokens.
constexpr double kLeastSaving = 0.02;
/// Nor does this for copying each layer's keys and values to all the sequences that share them.
constexpr double kLeastSharing = 0.05;

/// The last operation that makes a value without lengths from one with them.
mlir::Operation* last_to_mix_lengths(mlir::Block& step) {
  const auto varies = [](mlir::Value value) {
    return ir::is_tensor(value) && is_floating(ir::type_of(value).dtype) &&
           ir::type_of(value).has_variables();
  };
  for (mlir::Operation& op : llvm::reverse(step)) {
    if (op.getNumResults() > 0 && llvm::any_of(op.getOperands(), varies) &&
        llvm::none_of(op.getResults(), varies))
      return &op;
  }
  return nullptr;
}

double multiplications_saved(const Liveness& liveness, TokenFinder& finder) {
  double saved = 0;
  for (const auto& [op, plan] : liveness.packed)
    saved += multiplications_of_a_sample(op) * (1 - finder.share_of(plan.set));
  return saved;
}

/// Of the live tokens at the start of the model.
double share_of_repeats(const Liveness& liveness, TokenFinder& finder) {
  double share = 0;
  for (const Packed& plan : llvm::make_second_range(liveness.packed)) {
    if (finder.is_distinct(plan.set))
      share = 1 - (finder.share_of(plan.set) / finder.share_of(finder.behind(plan.set)));
  }
  return share;
}

bool has_causal_attention(mlir::Block& step) {
  AttentionReader reader;
  return llvm::any_of(step.getOps<ir::OperatorCall>(), [&](ir::OperatorCall call) {
    const std::optional<Attention> attention = reader.read(call);
    return attention && attention->mask_spec.ahead <= 0 && !attention->keep;
  });
}

void pack_with_work(mlir::Block& step, const Liveness& liveness, TokenFinder& finder) {
  for (const auto& [op, plan] : liveness.packed) {
    const auto tokens = static_cast<double>(finder.grid_of(plan.set).tokens().at(Extent::usual(1)));
    finder.add_work(plan.set, multiplications_of_a_sample(op) / std::max(1.0, tokens),
                    operators::has(op, operators::kEmbedding));
  }
  pack(step, liveness, finder);
}

void finish(mlir::Block& step, TokenFinder& finder) {
  finder.finish();
  ir::erase_dead_code(step);
  ir::mark_predictions(step);
}

/// Packs whatever it can, since each part of the sequences computes only its own tokens of that.
std::vector<std::string> deal_tokens(mlir::ModuleOp module, std::vector<Batch> batches) {
  mlir::Block& step = ir::step_function(module).front();
  ir::mark_predictions(step);
  TokenFinder finder(module, std::move(batches));
  const Liveness liveness = find_liveness(module, finder, /*packs_all=*/true);
  std::vector<std::string> notes = check_sequence_parts(step, liveness);
  pack_with_work(step, liveness, finder);
  finish(step, finder);
  return notes;
}

}  // namespace

std::vector<std::string> drop_tokens(mlir::ModuleOp module, std::vector<Batch> batches) {
  if (ir::sequence_parts_of(module) > 1) return deal_tokens(module, std::move(batches));
  const std::vector<Input> inputs = ir::declared_inputs(module);
  const bool is_padded =
      std::ranges::any_of(inputs, [](const Input& input) { return input.padding.has_value(); });
  if (batches.empty() && !is_padded) return {};
  mlir::Block& step = ir::step_function(module).front();
  ir::mark_predictions(step);
  const bool may_share = !batches.empty() && has_causal_attention(step);
  TokenFinder finder(module, std::move(batches));
  Liveness liveness = find_liveness(module, finder);
  double all = 0;
  for (mlir::Operation& op : step) all += multiplications_of_a_sample(&op);
  const double dropped = multiplications_saved(liveness, finder);
  bool pays = dropped > kLeastSaving * all;
  std::vector<std::string> notes;
  if (pays) {
    notes.push_back(
        fmt::format("tokens that cannot reach the loss are dropped, which saves {:.0f} % of the FLOPs",
                    100 * dropped / all));
  }
  if (Liveness shared = may_share ? find_liveness(module, finder, /*packs_all=*/true) : Liveness();
      share_prefixes(step, shared, finder)) {
    if (const double more = multiplications_saved(shared, finder) - dropped;
        more > kLeastSharing * (all - dropped)) {
      liveness = std::move(shared);
      pays = true;
      notes.push_back(
          fmt::format("prefixes that sequences share are computed once in each micro-batch, which "
                      "saves up to {:.0f} % of the tokens",
                      100 * share_of_repeats(liveness, finder)));
    }
  }
  const auto embeds = [](mlir::Operation* op) { return operators::has(op, operators::kEmbedding); };
  const bool reaches_start = pays && llvm::any_of(llvm::make_first_range(liveness.packed), embeds);
  if (liveness.obstacle != nullptr && !reaches_start && (pays || is_padded)) {
    notes.push_back(
        fmt::format("all tokens are computed up to {}, which mixes them or is not known to keep them apart",
                    ir::describe(liveness.obstacle)));
  } else if (mlir::Operation* mixer = is_padded && !pays ? last_to_mix_lengths(step) : nullptr) {
    notes.push_back(
        fmt::format("the padding is computed, since all or nearly all tokens reach the loss through {}",
                    ir::describe(mixer)));
  }
  if (pays) pack_with_work(step, liveness, finder);
  finish(step, finder);
  return notes;
}

}  // namespace baton
