#pragma once

// The artifact's texts that tell one traced model from another, whatever the layout. Older artifacts lack
// them.
namespace baton {

/// A checksum of the inputs' types and of all else that changes how one and the same model is traced.
inline constexpr const char* kTraceConditionsText = "trace conditions";
/// Of the graph and its constants. It can be compared only under the same conditions.
inline constexpr const char* kGraphChecksumText = "graph checksum";
/// The model's losses, dropout rates and scalar factors, which are the same under all conditions.
inline constexpr const char* kScalarsText = "scalars";

}  // namespace baton
