#include "runtime/io/checkpoint/authorship.h"

#include <cstdint>
#include <fstream>

namespace baton {

std::string start_of_file(const std::filesystem::path& path, std::size_t bytes) {
  std::error_code absent;
  if (!is_regular_file(std::filesystem::symlink_status(path, absent))) return "";
  std::string text(bytes, '\0');
  text.resize(std::ifstream(path).read(text.data(), std::ssize(text)).gcount());
  return text;
}

// Baton sorts the keys of each entry. The safetensors library, which all other programs use, starts with the
// type.
bool is_safetensors_of_baton(const std::filesystem::path& path) {
  constexpr std::uint64_t kLongestHeader = 100'000'000;
  std::uint64_t length = 0;
  start_of_file(path, sizeof(length)).copy(reinterpret_cast<char*>(&length), sizeof(length));
  if (length == 0 || length > kLongestHeader) return false;
  const std::string header = start_of_file(path, sizeof(length) + length);
  const bool has_no_tensor = header.find(R"({"__metadata__":{"format":"pt"}})") == sizeof(length);
  return has_no_tensor || header.find(R"(":{"data_offsets":[)") < header.find(R"("dtype":")");
}

}  // namespace baton
