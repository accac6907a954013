#pragma once

#include "runtime/io/data/array.h"

namespace baton {

/// Ones in the shape of each sample of `like`. Once padded with zeros, it is that array's attention mask.
std::shared_ptr<const Array> ones_like(std::shared_ptr<const Array> like);

}  // namespace baton
