#pragma once

#include <stdexcept>

namespace baton {

/// What a file holds cannot be what Baton wrote.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace baton
