#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace baton {

/// Recorded stretches of a device's work, which share their memory, and so must be replayed in their order. A
/// replay repeats the kernels with the addresses and the numbers that they had, and nothing that the host
/// did.
class Graphs {
 public:
  virtual ~Graphs() = default;

  virtual void begin() = 0;
  /// Afterwards the work has been started once.
  virtual void end() = 0;
  virtual void replay(std::size_t graph) = 0;
};

/// Between `begin` and `end` on this thread.
inline thread_local bool is_recording_graph = false;

/// For CPUs: records this thread's calls of operators with their tensors. Like CUDA, it refuses to hand a
/// tensor's contents to the host meanwhile.
std::unique_ptr<Graphs> emulated_graphs();

/// Runs what stands for a kernel, and adds it to the graph that is being recorded, if any.
void run_in_emulated_graph(const std::function<void()>& kernel);

}  // namespace baton
