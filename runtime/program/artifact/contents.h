#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

/// A range of an artifact's bytes.
struct Section {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

struct NamedSection {
  std::string name;
  Section section;
};

/// Where an artifact's parts lie.
struct Contents {
  std::string torch_version;
  Section program;
  std::vector<NamedSection> texts;
  /// One for each of Program::weights. That of a meta weight is empty.
  std::vector<Section> weights;
};

}  // namespace baton
