#pragma once

#include <map>
#include <string>

#include "runtime/program/quantization.h"

namespace mlir {
class ModuleOp;
}

namespace baton {

/// Declares the weights in `stored` as they are there. With a `format`, it also declares in that the other
/// frozen weights of linear layers and experts, but not embeddings, heads or routers. Throws a UserError if
/// there is none.
void mark_quantized(mlir::ModuleOp module, const std::map<std::string, Quantization>& stored,
                    QuantizedFormat format, bool forward_only);

}  // namespace baton
