#pragma once

#include <span>

#include "runtime/engine/executor/operation.h"

namespace baton {

/// By instruction: whether it is in the body of a `loop`.
std::vector<bool> in_loops(const Function& function);

/// The instruction, and its body if it is a `loop`.
std::span<const Instruction> with_body(const Function& function, std::size_t index);

/// Runs the body of a `loop` on one tile of its rows after another.
class Loop {
 public:
  using Call = std::function<std::vector<at::Tensor>(const Microbatch&, std::vector<at::Tensor>)>;

  /// Nothing after the loop uses the values in `dying`.
  Loop(const Function& function, std::size_t index, const std::set<int>& dying);

  /// As a function in which `n` counts the rows of a tile.
  const Function& body() const { return body_; }
  void run(Frame& frame, const Call& call_body) const;

 private:
  /// Nothing for a value that all tiles share or add to.
  std::optional<std::int64_t> row_axis(int value) const;

  Size rows_;
  std::int64_t tile_;
  Function body_;
};

}  // namespace baton
