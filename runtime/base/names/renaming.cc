#include "runtime/base/names/renaming.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace baton {
namespace {

/// "", "a." and "a.b." for "a.b.c".
std::vector<std::string> prefixes_of(const std::string& name) {
  constexpr std::size_t kDeepestWrapper = 16;
  std::vector<std::string> prefixes = {""};
  for (std::size_t dot = name.find('.'); dot != std::string::npos && prefixes.size() <= kDeepestWrapper;
       dot = name.find('.', dot + 1))
    prefixes.push_back(name.substr(0, dot + 1));
  return prefixes;
}

std::int64_t matches(const Names& model, const Names& file, const Renaming& renaming) {
  return std::ranges::count_if(model, [&](const std::string& name) {
    const std::optional<std::string> renamed = renaming.apply(name);
    return renamed && file.contains(*renamed);
  });
}

}  // namespace

std::optional<std::string> Renaming::apply(const std::string& name) const {
  if (!name.starts_with(in_model)) return std::nullopt;
  return in_file + name.substr(in_model.size());
}

std::vector<Renaming> best_renamings(const Names& model, const Names& file) {
  std::map<Renaming, std::int64_t> counts = {{{}, 0}};
  for (const std::string& name : model) {
    for (const std::string& prefix : prefixes_of(name)) {
      if (file.contains(name.substr(prefix.size()))) ++counts[{.in_model = prefix}];
    }
  }
  for (const std::string& name : file) {
    for (const std::string& prefix : prefixes_of(name)) {
      if (!prefix.empty() && model.contains(name.substr(prefix.size()))) ++counts[{.in_file = prefix}];
    }
  }
  const std::int64_t most = std::ranges::max(std::views::values(counts));
  if (counts[{}] == most) return {{}};
  std::vector<Renaming> best;
  for (const auto& [renaming, count] : counts) {
    if (count == most) best.push_back(renaming);
  }
  return best;
}

std::optional<Renaming> better_exchange(const Names& model, const Names& file, const Renaming& chosen) {
  if (model.empty() || file.empty()) return std::nullopt;
  // A prefix that most names have is one of the middle name's.
  const auto middle = [](const Names& names) { return *std::next(names.begin(), std::ssize(names) / 2); };
  std::optional<Renaming> best;
  std::int64_t most = matches(model, file, chosen);
  for (const std::string& in_model : prefixes_of(middle(model))) {
    for (const std::string& in_file : prefixes_of(middle(file))) {
      const std::int64_t count = matches(model, file, {in_model, in_file});
      if (count <= most) continue;
      most = count;
      best = {in_model, in_file};
    }
  }
  return best;
}

}  // namespace baton
