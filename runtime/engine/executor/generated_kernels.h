#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <set>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// A program's machine code, in memory that can be executed.
class GeneratedKernels {
 public:
  explicit GeneratedKernels(const MachineCode& code);

  /// False if this CPU lacks the instructions, or the system forbids generated code.
  bool usable() const { return code_ != nullptr; }

  /// Computes the fusion's outputs among `values`, perhaps in the memory of those in `dying`. Returns false,
  /// having changed nothing, if its inputs do not lie in rows as a kernel reads them.
  bool run(const Function& function, const Fusion& fusion, const Extent& extent, const std::set<int>& dying,
           std::vector<at::Tensor>& values) const;

 private:
  std::shared_ptr<char> code_;
};

}  // namespace baton
