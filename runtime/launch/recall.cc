#include "runtime/launch/recall.h"

#include "runtime/data/preparation.h"
#include "runtime/weights/weight_files.h"

namespace baton {

void recall_training(RunOptions& options) {
  if (!options.eval || options.init_from.empty()) return;
  const WeightFiles weights(options.init_from.back());
  recall_preparation(weights.metadata, weights.path, options.reading);
}

}  // namespace baton
