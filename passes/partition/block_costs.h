#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "passes/cost/device.h"
#include "passes/cost/table.h"
#include "passes/partition/blocks.h"

namespace baton {

struct CostModel {
  DeviceDescription device;
  /// Where there is one, it gives the times of the model's operations before they are split or sharded.
  std::optional<CostTable> table;
  /// For the others: measured over estimated time, by the operator and then by the samples.
  std::map<std::string, std::map<std::int64_t, double>> scales;
};

/// Is the same for blocks that run the same operators on the same shapes.
std::string signature_of(const Blocks& blocks, int block);

/// Fills `costs.scales`. The table must hold every block's signature.
void calibrate(CostModel& costs, const Blocks& blocks);

/// The time of each block for a micro-batch of `samples`.
std::vector<PhaseSeconds> block_seconds(const Blocks& blocks, const CostModel& costs, std::int64_t samples);

/// The part of all blocks' time that goes into messages, in all phases.
struct ExchangeSeconds {
  PhaseSeconds tensor;
  PhaseSeconds experts;
};

/// Remembers `block_seconds`. Recomputation marks do not change them, so copies of a module can share one.
class BlockTimes {
 public:
  BlockTimes(const Blocks& blocks, const CostModel& costs) : blocks_(blocks), costs_(costs) {}

  const CostModel& costs() const { return costs_; }
  const std::vector<PhaseSeconds>& at(std::int64_t samples);
  const ExchangeSeconds& exchanges_at(std::int64_t samples);

 private:
  const Blocks& blocks_;
  const CostModel& costs_;
  std::map<std::int64_t, std::vector<PhaseSeconds>> known_;
  std::map<std::int64_t, ExchangeSeconds> exchanges_;
};

}  // namespace baton
