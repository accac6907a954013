#pragma once

#include "runtime/data/array.h"
#include "runtime/data/image_list.h"
#include "runtime/data/options.h"

namespace baton {

/// The images, which are decoded when they are gathered, as `x`, and their labels as `target`.
Arrays image_arrays(ImageList list, const DataOptions& options);

}  // namespace baton
