#include "compiler/frontend/provenance/place.h"

#include <fmt/format.h>

#include <charconv>
#include <filesystem>

namespace baton {
namespace {

int leading_number(std::string_view text, int otherwise) {
  std::from_chars(text.begin(), text.end(), otherwise);
  return otherwise;
}

/// A loop over `layers[1:]` is recorded as `layers.slice(1, None, None).0`, which is `layers.1`.
std::string without_slices(std::string path) {
  constexpr std::string_view opening = "slice(";
  constexpr std::string_view children = "_modules.";
  for (auto start = path.find(opening); start != std::string::npos; start = path.find(opening, start)) {
    const auto close = path.find(')', start);
    if (close == std::string::npos) break;
    if (close + 1 == path.size()) return path.substr(0, start == 0 ? 0 : start - 1);
    path.erase(start, close + 2 - start);
    if (path.compare(start, children.size(), children) == 0) path.erase(start, children.size());
  }
  return path;
}

}  // namespace

Place exported_place(std::string_view module, std::string_view stack_trace) {
  Place place;
  // The exporter's own passes put a placeholder on the nodes that they add.
  if (!module.starts_with("_empty_nn_module_stack")) place.module = without_slices(std::string(module));

  constexpr std::string_view before_file = "File \"";
  constexpr std::string_view before_line = "\", line ";
  for (auto at = stack_trace.find(before_file); at != std::string_view::npos;
       at = stack_trace.find(before_file, at)) {
    at += before_file.size();
    const auto end = stack_trace.find(before_line, at);
    if (end == std::string_view::npos) break;
    const std::string_view file = stack_trace.substr(at, end - at);
    if (file.starts_with("torch/") || file.starts_with("<eval_with_key>") ||
        file.find("-packages/torch/") != std::string_view::npos)
      continue;
    place.file = file;
    place.line = leading_number(stack_trace.substr(end + before_line.size()), 0);
  }
  return place;
}

bool calls_apply(std::string_view stack_trace) {
  return stack_trace.find(".apply(") != std::string_view::npos;
}

std::string place_in_words(const Place& place) {
  std::string module = place.module.empty() ? "the root module" : place.module;
  if (place.file.empty()) return module;
  return fmt::format("{} ({}:{})", module, std::filesystem::path(place.file).filename().string(), place.line);
}

}  // namespace baton
