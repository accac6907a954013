#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace baton {

/// Turns a model's names for its weights into a file's. Each prefix is empty or ends in a dot.
struct Renaming {
  std::string in_model;
  std::string in_file;

  /// Nothing for a name without the prefix.
  std::optional<std::string> apply(const std::string& name) const;
  auto operator<=>(const Renaming&) const = default;
};

using Names = std::set<std::string>;

/// Of the renamings that add or drop one prefix, those under which the most names match.
/// That which changes nothing stands alone where it is among them.
std::vector<Renaming> best_renamings(const Names& model, const Names& file);

/// A renaming that exchanges one prefix for another, if that makes more names match than `chosen` does.
std::optional<Renaming> better_exchange(const Names& model, const Names& file, const Renaming& chosen);

}  // namespace baton
