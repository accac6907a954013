#include "runtime/engine/gpu/graph.h"

#include <torch/library.h>

#include <deque>
#include <optional>
#include <vector>

namespace baton {
namespace {

using Recording = std::vector<std::function<void()>>;
using torch::jit::Stack;

/// Neither LibTorch nor the tracer uses this key.
constexpr c10::DispatchKey kRecording = c10::DispatchKey::TESTING_ONLY_GenericMode;
thread_local Recording* open_recording = nullptr;

std::vector<at::Tensor> tensors_in(const Stack& stack) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : stack) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
    if (value.isTensorList()) std::ranges::copy(value.toTensorVector(), std::back_inserter(tensors));
  }
  return tensors;
}

void record(const c10::OperatorHandle& op, Stack* stack) {
  TORCH_CHECK(!op.hasTag(at::Tag::data_dependent_output) && op.schema().name() != "aten::nonzero",
              "operation not permitted when stream is capturing: ", op.schema().name());
  const c10::impl::ExcludeDispatchKeyGuard below(kRecording);
  const Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  Stack results = arguments;
  op.callBoxed(results);
  open_recording->emplace_back([op, arguments, places = tensors_in(results)] {
    Stack again = arguments;
    op.callBoxed(again);
    const std::vector<at::Tensor> made = tensors_in(again);
    for (std::size_t index = 0; index < made.size(); ++index) {
      if (!made[index].defined() || made[index].is_alias_of(places[index])) continue;
      at::Tensor place = places[index];
      at::Tensor value = made[index];
      // A result may repeat its elements.
      for (std::int64_t axis = 0; axis < place.dim(); ++axis) {
        if (place.stride(axis) == 0)
          std::tie(place, value) = std::pair(place.slice(axis, 0, 1), value.slice(axis, 0, 1));
      }
      place.copy_(value);
    }
  });
  std::ranges::move(results, std::back_inserter(*stack));
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<record>());
}

class EmulatedGraphs final : public Graphs {
 public:
  void begin() override {
    open_recording = &recordings_.emplace_back();
    recording_.emplace(kRecording);
  }

  void end() override {
    recording_.reset();
    open_recording = nullptr;
  }

  void replay(std::size_t graph) override {
    for (const std::function<void()>& kernel : recordings_.at(graph)) kernel();
  }

 private:
  std::deque<Recording> recordings_;
  std::optional<c10::impl::IncludeDispatchKeyGuard> recording_;
};

}  // namespace

std::unique_ptr<Graphs> emulated_graphs() { return std::make_unique<EmulatedGraphs>(); }

void run_in_emulated_graph(const std::function<void()>& kernel) {
  kernel();
  if (open_recording != nullptr) open_recording->push_back(kernel);
}

}  // namespace baton
