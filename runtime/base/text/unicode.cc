#include "runtime/base/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace baton {
namespace {

std::string mapped(const std::string& text, int options, utf8proc_custom_func change = nullptr) {
  // Ordering a run of accents takes quadratic time, and no name is this long.
  constexpr std::size_t kLongestName = 1024;
  if (text.size() > kLongestName ||
      std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; }))
    return text;
  utf8proc_uint8_t* start = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map_custom(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &start,
                          static_cast<utf8proc_option_t>(options), change, nullptr);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(start, std::free);
  return size < 0 ? text : std::string(reinterpret_cast<const char*>(start), size);
}

}  // namespace

std::string composed(const std::string& text) { return mapped(text, UTF8PROC_COMPOSE); }

std::string case_folded(const std::string& text) {
  // East Asian keyboards type letters in two widths. NFKC would also make `x²` the same as `x2`.
  const auto in_usual_width = [](utf8proc_int32_t letter, void* /*data*/) {
    const auto kind = utf8proc_get_property(letter)->decomp_type;
    if (kind == UTF8PROC_DECOMP_TYPE_WIDE || kind == UTF8PROC_DECOMP_TYPE_NARROW) {
      constexpr auto kCompatible = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
      utf8proc_decompose_char(letter, &letter, 1, kCompatible, nullptr);
    }
    return letter;
  };
  return lower_case(mapped(composed(text), UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD, in_usual_width));
}

std::string in_small_letters(const std::string& text) {
  const auto small = [](utf8proc_int32_t letter, void* /*data*/) { return utf8proc_tolower(letter); };
  return lower_case(mapped(composed(text), UTF8PROC_COMPOSE, small));
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

}  // namespace baton
