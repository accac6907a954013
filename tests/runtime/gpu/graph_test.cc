#include "runtime/engine/gpu/graph.h"

#include <gtest/gtest.h>

namespace baton {
namespace {

// The tests of recorded steps are worth only as much as these hold.

TEST(EmulatedGraphs, ReadTheSamePlacesAgain) {
  const at::Tensor input = at::ones({2});
  const std::unique_ptr<Graphs> graphs = emulated_graphs();
  graphs->begin();
  const at::Tensor output = (input * 3).view({2, 1}) + 10;
  graphs->end();
  input.fill_(2);
  graphs->replay(0);
  EXPECT_TRUE(output.eq(16).all().item<bool>());
}

TEST(EmulatedGraphs, RefuseToReadATensorOnTheHost) {
  const std::unique_ptr<Graphs> graphs = emulated_graphs();
  graphs->begin();
  EXPECT_THROW(at::ones({}).item<float>(), c10::Error);
  EXPECT_THROW(at::ones({2}).nonzero(), c10::Error);
  graphs->end();
}

}  // namespace
}  // namespace baton
