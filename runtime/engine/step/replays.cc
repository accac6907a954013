#include "runtime/engine/step/replays.h"

#include <utility>

namespace baton {

void Replays::place_inputs(std::vector<at::Tensor>& inputs) {
  input_places_.resize(inputs.size());
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (!inputs[input].defined()) continue;
    at::Tensor& place = input_places_[input];
    inputs[input] = place = place.defined() ? place.copy_(inputs[input]) : inputs[input].clone();
  }
}

void Replays::place_buffers() {
  for (const int buffer : buffers_) {
    at::Tensor& value = keeper_.store().values[buffer];
    const at::Tensor& place = buffer_places_.try_emplace(buffer, value).first->second;
    if (!place.is_same(value)) value = place.copy_(value);
  }
}

Replays::Metrics Replays::run(const std::function<Metrics()>& step) {
  if (!std::exchange(is_warm_, true)) return step();
  place_buffers();
  if (recorder_.has_recorded()) {
    recorder_.replay();
    return metrics_;
  }
  // A validation may have left some, and then the recording would not make them.
  keeper_.forget_casts();
  recorder_.record([&] {
    metrics_ = step();
    place_buffers();
  });
  return metrics_;
}

}  // namespace baton
