#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "runtime/program/function.h"

namespace baton {

struct PhaseSeconds {
  double forward = 0;
  double backward = 0;
  double weight = 0;

  double all() const { return forward + backward + weight; }
  PhaseSeconds times(double factor) const { return {forward * factor, backward * factor, weight * factor}; }
  double& of(Phase phase) {
    if (phase == Phase::forward) return forward;
    return phase == Phase::backward ? backward : weight;
  }
};

/// What `baton profile` measured.
struct CostTable {
  std::string device;
  /// The optimizer's pass, for each byte that it reads or writes.
  double update_seconds_per_byte = 0;
  /// By the signature of an operation with its gradients, and then by the samples of a micro-batch.
  std::map<std::string, std::map<std::int64_t, PhaseSeconds>> operations;

  /// Linear between the measured sample counts, and in proportion to the samples beyond them.
  PhaseSeconds seconds(const std::string& signature, std::int64_t samples) const;
};

CostTable read_cost_table(const std::filesystem::path& path);
void write_cost_table(const std::filesystem::path& path, const CostTable& table);

}  // namespace baton
