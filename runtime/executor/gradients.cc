#include "runtime/executor/gradients.h"

namespace baton {

void Gradients::begin_step() { started_.assign(weights_.gradients.size(), false); }

void Gradients::add(int weight, const at::Tensor& part) {
  if (started_.at(weight)) {
    weights_.gradients[weight].add_(part);
  } else {
    weights_.gradients[weight].copy_(part);
  }
  started_[weight] = true;
}

void Gradients::finish(int weight) {
  if (!started_.at(weight) && weights_.gradients[weight].defined()) weights_.gradients[weight].zero_();
  started_[weight] = true;
}

}  // namespace baton
