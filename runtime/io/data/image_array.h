#pragma once

#include "runtime/io/data/array.h"
#include "runtime/io/data/image_list.h"
#include "runtime/io/data/options.h"

namespace baton {

/// The images are decoded when they are gathered.
std::shared_ptr<const Array> image_array(ImageList list, const DataOptions& options);

}  // namespace baton
