#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "tests/fuzz/readers.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Each folder is named after a reader, and holds the inputs on which that once failed.
TEST(Findings, AreAllRefused) {
  int count = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator("tests/fuzz/findings")) {
    if (entry.is_directory()) continue;
    std::ostringstream bytes;
    bytes << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    const fs::path scratch = fs::path(testing::TempDir()) / std::to_string(++count);
    EXPECT_FALSE(feed_reader(entry.path().parent_path().filename(), bytes.str(), scratch)) << entry.path();
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace baton
