#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "passes/cost/device.h"
#include "passes/cost/table.h"
#include "passes/partition/units.h"

namespace baton {

struct CostModel {
  DeviceDescription device;
  /// Where there is one, it gives the operations' times. It must hold every unit's signature.
  std::optional<CostTable> table;
};

/// Is the same for units that run the same operators on the same shapes.
std::string signature_of(const Units& units, int unit);

/// The time of each unit for a micro-batch of `rows`.
std::vector<PhaseSeconds> unit_seconds(const Units& units, const CostModel& costs, std::int64_t rows);

/// Remembers `unit_seconds`. Recomputation marks do not change them, so copies of a module can share one.
class UnitTimes {
 public:
  UnitTimes(const Units& units, const CostModel& costs) : units_(units), costs_(costs) {}

  const CostModel& costs() const { return costs_; }
  const std::vector<PhaseSeconds>& at(std::int64_t rows);

 private:
  const Units& units_;
  const CostModel& costs_;
  std::map<std::int64_t, std::vector<PhaseSeconds>> known_;
};

}  // namespace baton
