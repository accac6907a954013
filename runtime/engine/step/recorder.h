#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/gpu/graph.h"
#include "runtime/engine/step/stopwatch.h"
#include "runtime/engine/transport/transport.h"
#include "runtime/program/program.h"

namespace baton {

/// Why the program's steps cannot be recorded. Empty if they can.
std::string what_bars_recording(const Program& program, bool uses_generated_kernels);

/// Stands between a rank and its transport, and records one step: as graphs, with the messages between them.
///
/// All tensors of the step then keep their places, in memory that the graphs share. A message is replayed on
/// its tensors' places alone, so that later graphs use those again just as the recorded step did.
class Recorder final : public Transport {
 public:
  /// Both must outlive it.
  Recorder(Transport& inner, Stopwatch& stopwatch, c10::Device device);

  /// Also runs the step.
  void record(const std::function<void()>& step);
  bool has_recorded() const { return graphs_ != nullptr; }
  void replay();

  void send(int peer, at::Tensor tensor) override;
  Receipt receive(int peer, at::Tensor into) override;
  void wait(Receipt receipt) override;
  void flush(int peer) override;
  void wait_all() override;
  void poll() override;
  void all_reduce(const at::Tensor& tensor, std::span<const int> members) override;
  std::vector<Receipt> start_all_reduce(const at::Tensor& tensor, std::span<const int> members) override;
  bool works_in_background() const override { return inner_.works_in_background(); }
  std::vector<Receipt> start_all_gather(const at::Tensor& own, const at::Tensor& whole,
                                        std::span<const int> members) override;
  std::vector<Receipt> start_reduce_scatter(const at::Tensor& whole, const at::Tensor& sum,
                                            std::span<const int> members) override;
  void all_to_all(const at::Tensor& outgoing, at::IntArrayRef sent, const at::Tensor& incoming,
                  at::IntArrayRef received, std::span<const int> members) override;

 private:
  using Tensors = std::vector<at::Tensor>;
  using Exchange = std::function<std::vector<Receipt>(const Tensors&)>;

  std::vector<Receipt> pass_on(const Tensors& tensors, const Exchange& exchange);
  void begin_graph();
  void end_graph();

  Transport& inner_;
  Stopwatch& stopwatch_;
  c10::Device device_;
  std::unique_ptr<Graphs> graphs_;
  std::size_t graph_count_ = 0;
  bool is_recording_ = false;
  std::vector<std::function<void()>> recording_;
  /// Of the recorded step's messages, in its latest run.
  std::vector<Receipt> receipts_;
};

}  // namespace baton
