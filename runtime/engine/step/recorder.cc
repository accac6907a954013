#include "runtime/engine/step/recorder.h"

#include <algorithm>

#include "runtime/base/error/user_error.h"
#include "runtime/engine/executor/gpu_calls.h"
#include "runtime/engine/gpu/driver.h"
#include "runtime/engine/transport/place.h"
#include "runtime/program/gpu.h"
#include "runtime/program/mixtures.h"

namespace baton {
namespace {

using Receipts = std::vector<Receipt>;

std::string what_bars(const Instruction& instruction, bool is_fused) {
  if (is_routing(instruction.name)) return "the host counts the tokens of each expert";
  if (instruction.opcode == Instruction::Opcode::total) return "its loss needs a first forward pass";
  if (instruction.opcode == Instruction::Opcode::gather) return "its samples meet in a whole region";
  if (instruction.opcode == Instruction::Opcode::random && !is_fused)
    return "the host makes the keys of its random numbers that no generated kernel takes in";
  if (instruction.name == kFlashAttention && needs_host(instruction))
    return "the host reads the mask of its attention, or seeds that attention's dropout";
  return "";
}

}  // namespace

std::string what_bars_recording(const Program& program, bool uses_generated_kernels) {
  if (program.token_finder || !lengths_of(program.inputs).empty())
    return "its shapes follow the data; --fixed-length and --keep-positions keep them the same";
  for (const Function& function : program.functions) {
    std::vector<bool> is_fused(function.instructions.size());
    for (const Fusion& fusion : function.fusions)
      std::fill_n(is_fused.begin() + fusion.first, fusion.count, uses_generated_kernels);
    for (std::size_t index = 0; index < is_fused.size(); ++index) {
      if (std::string bar = what_bars(function.instructions[index], is_fused[index]); !bar.empty())
        return bar;
    }
  }
  return "";
}

Recorder::Recorder(Transport& inner, Stopwatch& stopwatch, c10::Device device)
    : Transport(inner.rank(), inner.ranks()), inner_(inner), stopwatch_(stopwatch), device_(device) {}

void Recorder::record(const std::function<void()>& step) {
  graphs_ = device_.is_cpu() ? emulated_graphs() : cuda_graphs();
  stopwatch_.pause(true);
  is_recording_ = true;
  try {
    begin_graph();
    step();
    end_graph();
  } catch (const PeerLost&) {
    throw;
  } catch (const std::exception& error) {
    is_recording_graph = false;
    throw UserError("a step cannot be recorded: " + message_of(error), "run without --cuda-graphs");
  }
  is_recording_ = false;
  stopwatch_.pause(false);
}

void Recorder::replay() {
  for (const std::function<void()>& item : recording_) item();
}

void Recorder::begin_graph() {
  graphs_->begin();
  is_recording_graph = true;
}

void Recorder::end_graph() {
  is_recording_graph = false;
  graphs_->end();
  recording_.emplace_back([this, graph = graph_count_++] {
    const Stopwatch::Lap lap(stopwatch_, std::nullopt, /*is_busy=*/true);
    graphs_->replay(graph);
  });
}

Receipts Recorder::pass_on(const Tensors& tensors, const Exchange& exchange) {
  if (!is_recording_) return exchange(tensors);
  end_graph();
  Tensors places;
  std::ranges::transform(tensors, std::back_inserter(places), place_of);
  recording_.emplace_back([this, exchange, places, first = std::ssize(receipts_)] {
    std::ranges::copy(exchange(places), receipts_.begin() + first);
  });
  Receipts receipts = exchange(tensors);
  receipts_.insert(receipts_.end(), receipts.begin(), receipts.end());
  begin_graph();
  return receipts;
}

void Recorder::send(int peer, at::Tensor tensor) {
  pass_on({std::move(tensor)}, [this, peer](const Tensors& given) {
    inner_.send(peer, given[0]);
    return Receipts();
  });
}

Receipt Recorder::receive(int peer, at::Tensor into) {
  return pass_on({std::move(into)},
                 [this, peer](const Tensors& given) { return Receipts{inner_.receive(peer, given[0])}; })[0];
}

void Recorder::wait(Receipt receipt) {
  if (!is_recording_) return inner_.wait(receipt);
  pass_on({}, [this, index = std::ranges::find(receipts_, receipt) - receipts_.begin()](const Tensors&) {
    inner_.wait(receipts_.at(index));
    return Receipts();
  });
}

void Recorder::flush(int peer) {
  pass_on({}, [this, peer](const Tensors&) {
    inner_.flush(peer);
    return Receipts();
  });
}

void Recorder::wait_all() {
  pass_on({}, [this](const Tensors&) {
    inner_.wait_all();
    return Receipts();
  });
}

void Recorder::poll() {
  if (!is_recording_) inner_.poll();
}

void Recorder::all_reduce(const at::Tensor& tensor, std::span<const int> members) {
  if (members.size() == 1) return;
  pass_on({tensor}, [this, group = std::vector(members.begin(), members.end())](const Tensors& given) {
    inner_.all_reduce(given[0], group);
    return Receipts();
  });
}

Receipts Recorder::start_all_reduce(const at::Tensor& tensor, std::span<const int> members) {
  return pass_on({tensor}, [this, group = std::vector(members.begin(), members.end())](const Tensors& given) {
    return inner_.start_all_reduce(given[0], group);
  });
}

Receipts Recorder::start_all_gather(const at::Tensor& own, const at::Tensor& whole,
                                    std::span<const int> members) {
  return pass_on({own, whole},
                 [this, group = std::vector(members.begin(), members.end())](const Tensors& given) {
                   return inner_.start_all_gather(given[0], given[1], group);
                 });
}

Receipts Recorder::start_reduce_scatter(const at::Tensor& whole, const at::Tensor& sum,
                                        std::span<const int> members) {
  return pass_on({whole, sum},
                 [this, group = std::vector(members.begin(), members.end())](const Tensors& given) {
                   return inner_.start_reduce_scatter(given[0], given[1], group);
                 });
}

void Recorder::all_to_all(const at::Tensor& outgoing, at::IntArrayRef sent, const at::Tensor& incoming,
                          at::IntArrayRef received, std::span<const int> members) {
  TORCH_CHECK(!is_recording_, "the sizes of an all-to-all change from step to step");
  inner_.all_to_all(outgoing, sent, incoming, received, members);
}

}  // namespace baton
