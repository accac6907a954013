#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

inline constexpr std::string_view kRoute = "baton::route";
inline constexpr std::string_view kDispatch = "baton::dispatch";
inline constexpr std::string_view kCombine = "baton::combine";

/// Whether a call of that operator moves tokens, or their counts, between a rank and its experts.
inline bool is_routing(std::string_view name) {
  return name == kRoute || name == kDispatch || name == kCombine;
}

/// A layer of routed experts.
struct Mixture {
  /// Counts the routed tokens: the tokens that a rank's experts work on, once for each expert that they
  /// chose.
  int variable = 0;
  std::int64_t experts = 0;
  std::string module;
};

/// `route` is an instruction of `function`.
Mixture mixture_of(const Instruction& route, const Function& function);

/// Each one's in the order of the model.
std::vector<std::vector<Mixture>> mixtures_by_stage(const Program& program);

}  // namespace baton
