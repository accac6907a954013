#include "passes/tokens/attention.h"

#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "runtime/program/gpu.h"

namespace baton::tokens {
namespace {

/// The [B, H, 1, S, D] of which each head is repeated to give `heads`. Null if there is none.
mlir::Value before_repeating(mlir::Value heads) {
  // Autocast narrows them only as attention takes them.
  if (ir::OperatorCall cast = ir::made_by(heads, "_to_copy")) heads = cast.getOperand(0);
  ir::OperatorCall joined = ir::made_by(heads, "reshape");
  ir::OperatorCall repeated = joined ? ir::made_by(joined.getOperand(0), "expand") : nullptr;
  if (!repeated || ir::rank_of(repeated.getResult(0)) != 5) return nullptr;
  ir::Shape wanted = ir::shape_of(heads);
  wanted[1] = ir::shape_of(repeated.getResult(0))[1];
  wanted.insert(wanted.begin() + 2, kOne);
  if (ir::shape_of(repeated.getOperand(0)) != wanted) return nullptr;
  wanted[2] = ir::shape_of(repeated.getResult(0))[2];
  return ir::shape_of(repeated.getResult(0)) == wanted ? repeated.getOperand(0) : nullptr;
}

void share_heads(Attention& attention, ir::CallBuilder& writer) {
  const mlir::Value key = before_repeating(attention.key);
  const mlir::Value value = before_repeating(attention.value);
  if (!key || !value || ir::shape_of(key) != ir::shape_of(value)) return;
  ir::Shape shape = ir::shape_of(key);
  shape.erase(shape.begin() + 2);
  const DType dtype = ir::type_of(attention.query).dtype;
  attention.key = writer.convert(writer.reshape(key, shape), dtype);
  attention.value = writer.convert(writer.reshape(value, shape), dtype);
}

mlir::ModuleOp module_of(mlir::Value value) {
  return value.getParentRegion()->getParentOfType<mlir::ModuleOp>();
}

/// Null without dropout. Under tensor parallelism, attention may have a part of the draws.
ir::RandomOp draw_of(const Attention& attention) {
  if (!attention.keep) return nullptr;
  ir::CollectiveOp part = ir::collective_making(attention.keep, "part");
  return (part ? part.getInput() : attention.keep).getDefiningOp<ir::RandomOp>();
}

/// Empty if nothing does.
std::string what_bars_flash(const Attention& attention) {
  if (!is_half(ir::type_of(attention.query).dtype)) return "it is not in bf16 or fp16";
  const Size width = ir::shape_of(attention.query).back();
  if (!width.is_fixed() || width.fixed > kWidestFlashHead)
    return fmt::format("its heads are wider than {}", kWidestFlashHead);
  if (attention.mask || attention.mask_spec.behind < 0 || attention.mask_spec.ahead < 0)
    return "its mask is no band around the query, with padding or documents";
  if (attention.keep && !(draw_of(attention) && module_of(attention.query)->hasAttr(ir::kFusedDropout)))
    return "its dropout is to be the same on every layout";
  return "";
}

}  // namespace

mlir::Value Attention::build(ir::CallBuilder& writer, mlir::Value query_places,
                             mlir::Value key_places) const {
  return writer.call(ir::BandedAttentionOp::kCallee,
                     {query, key, value, mask, keep, mask_spec.visible, mask_spec.query_groups,
                      mask_spec.key_groups, query_places, key_places},
                     {ir::integer(queries), ir::integer(keys), ir::integer(mask_spec.behind),
                      ir::integer(mask_spec.ahead), scale},
                     ir::type_of(query));
}

std::optional<Attention> AttentionReader::read(ir::OperatorCall call) {
  const bool is_banded = mlir::isa<ir::BandedAttentionOp>(call);
  if (!is_banded && !mlir::isa<ir::AttentionOp>(call)) return std::nullopt;
  Attention attention{call.operand("query"), call.operand("key"), call.operand("value"), call.operand("mask"),
                      call.operand("keep")};
  attention.queries = ir::shape_of(attention.query)[2];
  attention.keys = ir::shape_of(attention.key)[2];
  attention.scale = *call.argument("scale");
  MaskSpec& mask_spec = attention.mask_spec;
  if (is_banded) {
    // Packed operands no longer show how long a sample is.
    attention.queries = call.argument("queries")->integer;
    attention.keys = call.argument("keys")->integer;
    mask_spec = {call.argument("behind")->integer.fixed, call.argument("ahead")->integer.fixed,
                 call.operand("visible"), call.operand("query_groups"), call.operand("key_groups")};
  } else if (call.argument("causal")->boolean) {
    mask_spec.ahead = 0;
  }
  if (!attention.mask || mask_spec.visible) return attention;
  ir::Shape scores = ir::shape_of(attention.query);
  scores.back() = attention.keys;
  const auto [known, is_new] = mask_specs_.try_emplace({attention.mask.getAsOpaquePointer(), scores});
  if (is_new) known->second = read_mask(attention.mask, scores);
  if (const std::optional<MaskSpec>& meaning = known->second) {
    const std::int64_t ahead = std::min(mask_spec.ahead, meaning->ahead);
    mask_spec = *meaning;
    mask_spec.ahead = ahead;
    if (meaning->is_whole_mask) attention.mask = nullptr;
  }
  return attention;
}

bool runs_banded(const Attention& attention) {
  return module_of(attention.query)->hasAttr(ir::kForGpu) ? what_bars_flash(attention).empty()
                                                          : ir::type_of(attention.query).dtype != DType::f64;
}

void name_masks(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  AttentionReader reader;
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    std::optional<Attention> attention = reader.read(call);
    if (!attention) continue;
    ir::CallBuilder writer = ir::CallBuilder::before(call);
    const MaskSpec& mask_spec = attention->mask_spec;
    const bool is_plain = !mask_spec.visible && !mask_spec.query_groups && mask_spec.behind == kNoBound &&
                          (mask_spec.ahead == 0 || mask_spec.ahead == kNoBound);
    if (runs_banded(*attention)) {
      share_heads(*attention, writer);
    } else if (!is_plain) {
      continue;
    }
    if (!is_plain || attention->keep || attention->key != call.operand("key")) {
      call.getResult(0).replaceAllUsesWith(attention->build(writer));
    } else if (attention->mask != call.operand("mask")) {
      const ir::CallArguments arguments({attention->query, attention->key, attention->value, nullptr},
                                        {ir::flag(mask_spec.ahead == 0), attention->scale});
      call->replaceAllUsesWith(
          arguments.build(writer.builder, writer.location, call.getCallee(), call.getResultTypes()));
    }
  }
  ir::erase_dead_code(step);
}

std::vector<std::string> use_flash(mlir::ModuleOp module) {
  const bool is_for_gpu = module->hasAttr(ir::kForGpu);
  mlir::Block& step = ir::step_function(module).front();
  AttentionReader reader;
  std::map<std::string, std::string> first_barred;
  std::map<std::tuple<std::vector<void*>, ir::Shape, std::int64_t, std::int64_t>, std::int64_t> layouts;
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    const std::optional<Attention> attention = reader.read(call);
    if (!attention) continue;
    // A CPU's kernel is the same either way, and gains the logsumexp that it would have to compute again.
    if (!is_for_gpu &&
        (mlir::isa<ir::AttentionOp>(call) || attention->mask || attention->keep || !runs_banded(*attention) ||
         ir::shape_of(attention->key) != ir::shape_of(attention->value)))
      continue;
    if (const std::string bar = is_for_gpu ? what_bars_flash(*attention) : ""; !bar.empty()) {
      first_barred.try_emplace(bar, ir::describe(ir::place_of(call.getLoc())));
      continue;
    }
    const auto& [behind, ahead, visible, query_groups, key_groups, is_whole_mask] = attention->mask_spec;
    const mlir::Value query_places = call.operand("query_places");
    const mlir::Value key_places = call.operand("key_places");
    std::vector<void*> data;
    for (const mlir::Value each : {visible, query_groups, key_groups, query_places, key_places})
      data.push_back(each.getAsOpaquePointer());
    // Flash attention lays its band along the last query and the last key.
    const bool is_dense = !visible && !query_groups && !query_places &&
                          (attention->queries == attention->keys || std::min(behind, ahead) == kNoBound);
    const auto layout =
        layouts.try_emplace({data, {attention->queries, attention->keys}, behind, ahead}, layouts.size());
    ir::RandomOp draw = draw_of(*attention);
    const ir::CallArguments arguments(
        {attention->query, attention->key, attention->value, visible, query_groups, key_groups, query_places,
         key_places},
        {ir::integer(attention->queries), ir::integer(attention->keys), ir::integer(behind),
         ir::integer(ahead), attention->scale, ir::integer(is_dense ? -1 : layout.first->second),
         ir::real(draw ? draw.getP().convertToDouble() : 0),
         ir::integer(draw ? static_cast<std::int64_t>(draw.getStream()) : 0),
         ir::flag(draw && draw != attention->keep.getDefiningOp())});
    TensorType logsumexp = ir::type_of(attention->query).as(DType::f32);
    logsumexp.shape.pop_back();
    ir::CallBuilder writer = ir::CallBuilder::before(call);
    call.getResult(0).replaceAllUsesWith(
        arguments
            .build(writer.builder, writer.location, ir::FlashAttentionOp::kCallee,
                   {attention->query.getType(), ir::ValueType::get(call.getContext(), logsumexp)})
            .getResult(0));
  }
  ir::erase_dead_code(step);
  ir::mark_predictions(step);
  std::vector<std::string> notes;
  notes.reserve(first_barred.size());
  for (const auto& [bar, place] : first_barred)
    notes.push_back(fmt::format("flash attention does not run {}, since {}", place, bar));
  return notes;
}

}  // namespace baton::tokens
