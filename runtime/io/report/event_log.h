#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/file/descriptor.h"

namespace baton {

using NamedNumbers = std::vector<std::pair<std::string, double>>;

/// Writes a new TensorBoard event file into a folder.
class EventLog {
 public:
  /// TensorBoard then drops what earlier files say of `first_step` and later ones.
  EventLog(const std::filesystem::path& folder, std::int64_t first_step);

  void record(std::int64_t step, const NamedNumbers& scalars) const;

 private:
  void write_event(std::int64_t step, const std::string& contents) const;

  std::string path_;
  Descriptor file_;
};

}  // namespace baton
