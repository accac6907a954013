#pragma once

#include <functional>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// Evaluates guards on the sizes of batches. Any thread may use it.
class GuardCheck {
 public:
  /// Throws a UserError if a condition cannot be read.
  explicit GuardCheck(const std::vector<Guard>& guards);

  /// The most readable of those that fail, or null. `batch` gives all lengths.
  const Guard* broken(const Extent& batch) const;
  /// Throws a UserError that begins with `name` and gives the shapes of the `inputs`.
  void check(const Extent& batch, const std::vector<Input>& inputs, const std::string& name) const;

 private:
  std::vector<std::pair<Guard, std::function<double(const Extent&)>>> guards_;
};

}  // namespace baton
