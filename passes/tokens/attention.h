#pragma once

#include "passes/tokens/masks.h"

namespace baton::tokens {

/// A call of `baton::attention` or `baton::banded_attention`.
struct Attention {
  mlir::Value query;
  mlir::Value key;
  mlir::Value value;
  /// Null where there is none, or `mask_spec` says it all.
  mlir::Value mask;
  mlir::Value keep;
  MaskSpec mask_spec;
  Size queries;
  Size keys;
  Argument scale;

  /// As `baton::banded_attention`.
  mlir::Value build(ir::CallBuilder& writer, mlir::Value query_places = nullptr,
                    mlir::Value key_places = nullptr) const;
};

class AttentionReader {
 public:
  /// Nothing for other calls. Calls that share a mask get the same values for its meaning.
  std::optional<Attention> read(ir::OperatorCall call);

 private:
  std::map<std::pair<void*, ir::Shape>, std::optional<MaskSpec>> mask_specs_;
};

/// Whether a kernel that takes bands, groups of heads and packed samples runs it. On GPUs that is flash
/// attention.
bool runs_banded(const Attention& attention);

/// Hands masks to attention as what they mean, and keys and values before they are repeated for groups of
/// heads.
void name_masks(mlir::ModuleOp module);

/// On GPUs, turns what `runs_banded` into `baton::flash_attention`. Returns what the plan should say of the
/// rest.
std::vector<std::string> use_flash(mlir::ModuleOp module);

}  // namespace baton::tokens
