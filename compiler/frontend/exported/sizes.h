#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <vector>

#include "runtime/program/size.h"

namespace baton::exported {

/// The sizes of a graph's tensors, as the expressions that the file has for them.
class SizeExpressions {
 public:
  SizeExpressions() = default;
  /// `inputs` are the graph's names for its inputs.
  SizeExpressions(const nlohmann::json& graph, const std::vector<std::string>& inputs);

  /// Their quotients, minima and maxima, where the inputs have these shapes. Sums and products are left out.
  std::vector<Size> given(const std::vector<std::vector<Size>>& shapes) const;

 private:
  std::vector<std::vector<std::string>> of_inputs_;
  std::set<std::string> all_;
};

}  // namespace baton::exported
