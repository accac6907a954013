#pragma once

#include "runtime/io/checkpoint/manifest.h"

namespace baton::version1 {

/// Its runs sorted their classes as text, and did not list them. Its other differences are what it leaves
/// out.
inline CheckpointManifest upgraded(CheckpointManifest manifest) {
  manifest.settings[kClassesAsTextSetting] = "yes";
  return manifest;
}

}  // namespace baton::version1
