#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace baton::tokens {

/// Some samples of the data. They decide what is worth dropping and what it saves, never what is right.
struct Batch {
  std::int64_t samples = 0;
  std::vector<std::int64_t> lengths;
  std::function<at::Tensor(const std::string&)> array;
};

}  // namespace baton::tokens
