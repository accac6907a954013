#include "runtime/base/text/text_file.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <memory>
#include <utility>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/unicode.h"

namespace baton {
namespace {

using namespace std::string_view_literals;
using Converter = std::unique_ptr<void, decltype(&iconv_close)>;

// That of UTF-32 starts as that of UTF-16 does.
constexpr std::array kMarks = {std::pair{"\xEF\xBB\xBF"sv, "UTF-8"}, std::pair{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                               std::pair{"\0\0\xFE\xFF"sv, "UTF-32BE"}, std::pair{"\xFF\xFE"sv, "UTF-16LE"},
                               std::pair{"\xFE\xFF"sv, "UTF-16BE"}};

Converter converter_from(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  return {std::bit_cast<std::intptr_t>(converter) == -1 ? nullptr : converter, iconv_close};
}

/// Users know Python's spellings, such as latin-1, utf8, utf-16-le and euc_kr.
std::string iconv_name(const std::string& encoding) {
  std::string dashed = lower_case(encoding);
  std::ranges::replace(dashed, '_', '-');
  std::string joined = dashed;
  std::erase(joined, '-');
  if (joined == "utf8sig") return "UTF-8";
  if (joined.starts_with("utf")) joined.insert(3, "-");
  for (const std::string& name : {encoding, dashed, joined}) {
    if (converter_from(name)) return name;
  }
  throw UserError(fmt::format("--encoding '{}' is not known", encoding),
                  "pass a name such as cp1252, cp1251, latin1, shift_jis, gbk or utf-16le");
}

}  // namespace

TextFile::TextFile(const std::filesystem::path& path, const std::string& encoding, std::string help)
    : name_(path.string()),
      file_(path, "check the path"),
      encoding_(encoding.empty() ? "UTF-8" : iconv_name(encoding)),
      help_(std::move(help)) {
  std::string start(std::min<std::uint64_t>(file_.size(), 4), '\0');
  file_.read(0, start);
  const auto* mark =
      std::ranges::find_if(kMarks, [&](const auto& each) { return start.starts_with(each.first); });
  if (mark == kMarks.end()) return;
  encoding_ = mark->second;
  mark_bytes_ = mark->first.size();
}

bool TextFile::decode(const std::function<void(std::string_view)>& take) const {
  constexpr std::size_t kBytesAtOnce = 1 << 16;
  if (file_.size() == 0) return true;
  const Converter converter = converter_from(encoding_);
  const std::shared_ptr<const char> bytes = file_.map();
  char* from = const_cast<char*>(bytes.get()) + mark_bytes_;
  std::size_t unread = file_.size() - mark_bytes_;
  std::string piece(kBytesAtOnce, '\0');
  for (bool is_last = false; !is_last;) {
    is_last = unread == 0;
    char* to = piece.data();
    std::size_t room = piece.size();
    // The last call gives a letter that was held back in case an accent follows.
    const bool is_stuck =
        iconv(converter.get(), is_last ? nullptr : &from, &unread, &to, &room) == std::string::npos &&
        errno != E2BIG;
    const std::string_view text(piece.data(), to);
    // UTF-16 without a mark passes for UTF-8, but for its zeros.
    const std::size_t zero = text.find('\0');
    take(text.substr(0, zero));
    if (is_stuck || zero != std::string_view::npos) return false;
  }
  return true;
}

void TextFile::read_lines(std::size_t longest_mib, const std::string& help_if_long,
                          const Visit& visit) const {
  std::string line;
  std::int64_t number = 1;
  bool follows_return = false;
  const bool is_text = decode([&](std::string_view piece) {
    while (!piece.empty()) {
      if (std::exchange(follows_return, false) && piece.starts_with('\n')) piece.remove_prefix(1);
      const auto* end =
          std::ranges::find_if(piece, [](char letter) { return letter == '\n' || letter == '\r'; });
      line.append(piece.begin(), end);
      if (line.size() > longest_mib << 20) {
        throw UserError(fmt::format("line {} of {} is longer than {} MiB", number, name_, longest_mib),
                        help_if_long);
      }
      if (end == piece.end()) return;
      follows_return = *end == '\r';
      piece = {end + 1, piece.end()};
      visit(line, number++);
      line.clear();
    }
  });
  if (!is_text)
    throw UserError(fmt::format("line {} of {} is no text in {}", number, name_, encoding_), help_);
  if (!line.empty()) visit(line, number);
}

std::string TextFile::read_all(std::size_t longest_mib, const std::string& help_if_long) const {
  std::string text;
  text.reserve(size() + 1);
  read_lines(longest_mib, help_if_long,
             [&](std::string_view line, std::int64_t /*number*/) { text.append(line) += '\n'; });
  return text;
}

}  // namespace baton
