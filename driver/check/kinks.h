#pragma once

#include <list>
#include <mutex>
#include <span>

#include "compiler/tracer/call.h"
#include "runtime/engine/executor/microbatch.h"
#include "runtime/program/program.h"

namespace baton {

/// A ReLU's input within rounding of zero may fall on either side, and both gradients are right. This notes
/// what the program gave to such operators, so that the uncut model can take the same sides.
class Kinks {
 public:
  /// `tolerance` is the share of a tensor's largest element by which rounding may change any.
  Kinks(std::int64_t batch_size, double tolerance) : batch_size_(batch_size), tolerance_(tolerance) {}

  /// For Step::watch. Any thread may call it.
  void note(const Instruction& instruction, const Microbatch& samples, std::span<const at::Tensor> values);
  bool empty() const { return noted_.empty(); }
  /// Gives the call's input the noted values, where those are within rounding of its own. Its gradient stays.
  void align(tracing::Call& call);
  /// How many elements that has moved across zero.
  std::int64_t crossings() const { return crossings_; }

 private:
  struct Input {
    SampleRange samples;
    at::Tensor flat;
  };

  std::int64_t batch_size_;
  double tolerance_;
  std::mutex mutex_;
  std::list<Input> noted_;
  std::int64_t crossings_ = 0;
};

}  // namespace baton
