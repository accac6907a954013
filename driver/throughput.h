#pragma once

#include "driver/inspect/summary.h"
#include "passes/layout/search.h"

namespace baton {

Throughput throughput_of(const Layout& layout, const DeviceDescription& device);

}  // namespace baton
