#include "compiler/frontend/provenance/unsupported.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/frontend/provenance/place.h"
#include "runtime/base/error/user_error.h"

namespace baton {

void UnsupportedOperators::add(const std::string& name, const Place& place) {
  ++uses_.try_emplace(name, 0, place).first->second.count;
}

void UnsupportedOperators::refuse(const std::filesystem::path& file, const std::string& help) const {
  if (uses_.empty()) return;
  std::size_t width = 0;
  for (const auto& [name, uses] : uses_) width = std::max(width, name.size());
  std::string problem = fmt::format("{} uses {} unsupported operator{}", file.string(), uses_.size(),
                                    uses_.size() == 1 ? "" : "s");
  for (const auto& [name, uses] : uses_) {
    problem += fmt::format("\n  {:{}}  {} {} in {}", name, width, uses.count,
                           uses.count == 1 ? "use," : "uses, the first", place_in_words(uses.first));
  }
  throw UserError(problem, help);
}

}  // namespace baton
