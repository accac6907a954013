#pragma once

#include <cstdint>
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

}  // namespace baton
