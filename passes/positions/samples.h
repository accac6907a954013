#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace baton::positions {

/// Some rows of the data. They decide what is worth dropping and what it saves, never what is right.
struct Batch {
  std::int64_t rows = 0;
  std::vector<std::int64_t> lengths;
  std::function<at::Tensor(const std::string&)> array;
};

}  // namespace baton::positions
