#pragma once

#include <vector>

#include "runtime/executor/operation.h"
#include "runtime/executor/profile.h"

namespace baton {

/// A function that is ready to run.
class Routine {
 public:
  Routine(const Function& function, Context& context, Profile& profile);

  std::vector<at::Tensor> call(RowRange rows, std::vector<at::Tensor> arguments);

 private:
  struct Item {
    const Instruction* instruction;
    Operation operation;
    /// The values that nothing uses afterwards.
    std::vector<int> dying;
    Profile::Entry* timing;
  };

  const Function& function_;
  std::vector<Item> items_;
  std::vector<int> unused_arguments_;
  Frame frame_;
};

}  // namespace baton
