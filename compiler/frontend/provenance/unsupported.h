#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "compiler/frontend/model.h"

namespace baton {

/// Collects the operators of a file that Baton cannot run, so that one message lists them all.
class UnsupportedOperators {
 public:
  void add(const std::string& name, const Place& place);
  /// Throws a UserError, unless none was added.
  void refuse(const std::filesystem::path& file, const std::string& help) const;

 private:
  struct Uses {
    int count = 0;
    Place first;
  };
  std::map<std::string, Uses> uses_;
};

}  // namespace baton
