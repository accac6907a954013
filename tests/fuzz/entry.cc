#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const reader = std::getenv("BATON_FUZZ_READER");
  if (reader == nullptr) std::abort();
  baton::feed_reader(reader, {reinterpret_cast<const char*>(data), size},
                     std::filesystem::current_path() / "scratch");
  return 0;
}
