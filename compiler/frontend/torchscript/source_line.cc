#include "compiler/frontend/torchscript/source_line.h"

#include <charconv>

namespace baton {
namespace {

bool is_in_pytorch(std::string_view file) { return file.find("/torch/") != std::string_view::npos; }

/// A traced node keeps a stack of lines such as `model.py(41): forward`, the innermost first.
std::optional<Place> from_stack(std::string_view stack) {
  std::optional<Place> found;
  for (const auto piece : std::views::split(stack, '\n')) {
    const std::string_view frame(piece.begin(), piece.end());
    const std::size_t close = frame.rfind("): ");
    const std::size_t open = frame.rfind('(', close);
    int line = 0;
    if (close == std::string_view::npos || open == std::string_view::npos ||
        std::from_chars(frame.begin() + open + 1, frame.begin() + close, line).ptr != frame.begin() + close) {
      break;
    }
    found = Place();
    // The frames beyond this one are those of the script that traced the model.
    if (frame.find("/torch/jit/_trace.py") != std::string_view::npos) break;
    if (!is_in_pytorch(frame)) return Place{.file = std::string(frame.substr(0, open)), .line = line};
  }
  return found;
}

}  // namespace

Place source_line(const torch::jit::SourceRange& range) {
  const torch::jit::SourceRange original = range.findSourceRangeThatGenerated().value_or(range);
  if (!original.source()) return {};
  if (const std::optional<Place> traced = from_stack(original.source()->text_str().str())) return *traced;
  const auto position = original.file_line_col();
  if (!position) return {};
  const auto& [file, line, column] = *position;
  if (is_in_pytorch(file) || file.starts_with("code/")) return {};
  return {.file = file, .line = static_cast<int>(line)};
}

}  // namespace baton
