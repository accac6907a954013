#pragma once

namespace baton {

/// Makes the passes of passes.td known to MLIR's command line.
void register_passes();

}  // namespace baton
