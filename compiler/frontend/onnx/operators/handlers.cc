#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {

const Handlers& all_handlers() {
  static const Handlers handlers = [] {
    Handlers all;
    for (const auto family :
         {activation_handlers, arithmetic_handlers, attention_handlers, convolution_handlers,
          creation_handlers, indexing_handlers, normalization_handlers, recurrent_handlers,
          reduction_handlers, resampling_handlers, sequence_handlers, shape_handlers, signal_handlers,
          training_handlers}) {
      all.merge(family());
    }
    return all;
  }();
  return handlers;
}

}  // namespace baton::onnx_frontend
