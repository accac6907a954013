#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/engine/step/recorder.h"
#include "runtime/engine/step/weight_keeper.h"

namespace baton {

/// Lets steps of one shape repeat a recording, by giving them the places that it reads.
class Replays {
 public:
  using Metrics = std::map<std::string, at::Tensor>;

  /// `buffers` are the weights that a step replaces. Both references must outlive it.
  Replays(Recorder& recorder, WeightKeeper& keeper, std::vector<int> buffers)
      : recorder_(recorder), keeper_(keeper), buffers_(std::move(buffers)) {}

  /// Before the step begins: moves its batch to where the recording reads it.
  void place_inputs(std::vector<at::Tensor>& inputs);
  /// Runs `step` the first time, to fill all caches. Records it the second time, and then replays it.
  Metrics run(const std::function<Metrics()>& step);

 private:
  /// A step gives each buffer a new tensor.
  void place_buffers();

  Recorder& recorder_;
  WeightKeeper& keeper_;
  std::vector<int> buffers_;
  bool is_warm_ = false;
  std::vector<at::Tensor> input_places_;
  std::map<int, at::Tensor> buffer_places_;
  Metrics metrics_;
};

}  // namespace baton
