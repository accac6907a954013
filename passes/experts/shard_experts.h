#pragma once

#include <cstdint>

namespace mlir {
class ModuleOp;
}

namespace baton {

/// Each degree of expert parallelism must divide this. It is 1 for a model whose experts cannot be sharded.
std::int64_t common_expert_count(mlir::ModuleOp module);

/// Makes the differentiated step function that of one of `degree` replicas that share each layer's experts.
/// Only the types of their weights and loads change. Throws a UserError that says why it cannot.
void shard_experts(mlir::ModuleOp module, int degree);

}  // namespace baton
