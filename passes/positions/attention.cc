#include "passes/positions/attention.h"

#include "compiler/ir/structure.h"

namespace baton::positions {
namespace {

/// The [B, H, 1, S, D] of which each head is repeated to give `heads`. Null if there is none.
mlir::Value before_repeating(mlir::Value heads) {
  ir::AtenOp joined = ir::made_by(heads, "reshape");
  ir::AtenOp repeated = joined ? ir::made_by(joined.getOperand(0), "expand") : nullptr;
  if (!repeated || ir::rank_of(repeated.getResult(0)) != 5) return nullptr;
  Shape wanted = shape_of(heads);
  wanted[1] = shape_of(repeated.getResult(0))[1];
  wanted.insert(wanted.begin() + 2, kOne);
  if (shape_of(repeated.getOperand(0)) != wanted) return nullptr;
  wanted[2] = shape_of(repeated.getResult(0))[2];
  return shape_of(repeated.getResult(0)) == wanted ? repeated.getOperand(0) : nullptr;
}

void share_heads(Attention& attention, Writer& writer) {
  const mlir::Value key = before_repeating(attention.key);
  const mlir::Value value = before_repeating(attention.value);
  if (!key || !value || key.getType() != value.getType()) return;
  Shape shape = shape_of(key);
  shape.erase(shape.begin() + 2);
  attention.key = writer.reshape(key, shape);
  attention.value = writer.reshape(value, shape);
}

}  // namespace

mlir::Value Attention::build(Writer& writer, mlir::Value query_places, mlir::Value key_places) const {
  return writer.call(
      "baton::banded_attention",
      {query, key, value, mask, keep, sight.visible, sight.query_groups, sight.key_groups, query_places,
       key_places},
      {ir::integer(queries), ir::integer(keys), ir::integer(sight.behind), ir::integer(sight.ahead), scale},
      ir::type_of(query));
}

std::optional<Attention> AttentionReader::read(ir::AtenOp call) {
  const bool is_banded = call.family() == "baton::banded_attention";
  if (!is_banded && call.family() != "baton::attention") return std::nullopt;
  Attention attention{call.operand("query"), call.operand("key"), call.operand("value"), call.operand("mask"),
                      call.operand("keep")};
  attention.queries = shape_of(attention.query)[2];
  attention.keys = shape_of(attention.key)[2];
  attention.scale = *call.argument("scale");
  Sight& sight = attention.sight;
  if (is_banded) {
    sight = {call.argument("behind")->integer.fixed, call.argument("ahead")->integer.fixed,
             call.operand("visible"), call.operand("query_groups"), call.operand("key_groups")};
  } else if (call.argument("causal")->boolean) {
    sight.ahead = 0;
  }
  if (!attention.mask) return attention;
  Shape scores = shape_of(attention.query);
  scores.back() = attention.keys;
  const auto [known, is_new] = sights_.try_emplace({attention.mask.getAsOpaquePointer(), scores});
  if (is_new) known->second = read_mask(attention.mask, scores);
  if (const std::optional<Sight>& meaning = known->second) {
    const std::int64_t ahead = std::min(sight.ahead, meaning->ahead);
    sight = *meaning;
    sight.ahead = ahead;
    attention.mask = nullptr;
  }
  return attention;
}

bool runs_banded(ir::AtenOp call, bool is_for_cpu) {
  return is_for_cpu && ir::type_of(call.getOperand(0)).dtype != DType::f64;
}

void name_masks(mlir::ModuleOp module, bool is_for_cpu) {
  mlir::Block& step = ir::step_function(module).front();
  AttentionReader reader;
  for (ir::AtenOp call : llvm::to_vector(step.getOps<ir::AtenOp>())) {
    std::optional<Attention> attention = reader.read(call);
    if (!attention) continue;
    Writer writer = Writer::before(call);
    const Sight& sight = attention->sight;
    const bool is_plain = !sight.visible && !sight.query_groups && sight.behind == kNoBound &&
                          (sight.ahead == 0 || sight.ahead == kNoBound);
    if (runs_banded(call, is_for_cpu)) {
      share_heads(*attention, writer);
    } else if (!is_plain) {
      continue;
    }
    if (!is_plain || attention->keep || attention->key != call.operand("key")) {
      call.getResult(0).replaceAllUsesWith(attention->build(writer));
    } else if (attention->mask != call.operand("mask")) {
      const ir::CallArguments arguments({attention->query, attention->key, attention->value, nullptr},
                                        {ir::flag(sight.ahead == 0), attention->scale});
      call->replaceAllUsesWith(
          arguments.build(writer.builder, writer.location, call.getCallee(), call.getResultTypes()));
    }
  }
  ir::erase_dead_code(step);
}

}  // namespace baton::positions
