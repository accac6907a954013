#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <map>
#include <set>

#include "runtime/program/program.h"

namespace baton {

/// The slots that each array of `--presence-mask` has room for.
std::map<std::string, std::int64_t> slots_by_mask(const std::vector<std::string>& flags,
                                                  const std::map<std::string, TensorType>& arrays);

/// Of a traced model: the weights that reach its outputs only where `masked_fill` keeps the slots that
/// `mask` marks.
std::set<std::string> weights_gated_by(mlir::ModuleOp module, const std::string& mask);

}  // namespace baton
