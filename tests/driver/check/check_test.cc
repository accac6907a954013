#include "driver/check/check.h"

#include <gmock/gmock.h>
#include <torch/csrc/jit/api/module.h>

#include <sstream>

#include "driver/compilation.h"

namespace baton {
namespace {

using testing::HasSubstr;

/// A model whose first samples put every ReLU's input at zero, and a program in which rounding has moved that
/// up.
class CheckAtKinks : public testing::Test {
 protected:
  static CompileOptions saved_model() {
    at::manual_seed(0);
    torch::jit::Module model("Model");
    model.register_parameter("weight", at::randn({6, 6}).requires_grad_(), /*is_buffer=*/false);
    model.register_parameter("bias", at::zeros({6}).requires_grad_(), /*is_buffer=*/false);
    model.define(
        "def forward(self, x):\n  return (torch.relu(x @ self.weight + self.bias) * 3.0).sin().mean()\n");
    CompileOptions options{.model = testing::TempDir() + "kinks.pt",
                           .inputs = {"x=f32[n,6]"},
                           .batch_size = 8,
                           .codegen = false};
    options.layout.microbatches = 2;
    model.save(options.model.string());
    return options;
  }

  int check() {
    CheckRequest request{.batch = {{"x", at::cat({at::zeros({1, 6}), at::randn({7, 6})})}},
                         .trace = compilation_.trace_request(),
                         .loss_output = "0"};
    const auto exact = compilation_.contents(emitted_);
    const auto rounded = [&](const Weight& weight) {
      return weight.name == "bias" ? exact(weight) + 1e-9 : exact(weight);
    };
    return check_gradients(compilation_.model(), emitted_.program, rounded, request, report_);
  }

  CompileOptions options_ = saved_model();
  Compilation compilation_{options_};
  Emitted emitted_ = compilation_.finish();
  std::ostringstream report_;
};

TEST_F(CheckAtKinks, PassesAndSaysWhy) {
  EXPECT_EQ(check(), 0) << report_.str();
  EXPECT_THAT(report_.str(), HasSubstr("6 inputs of ReLUs"));
}

TEST_F(CheckAtKinks, StillCatchesOnePercentInADerivative) {
  int planted = 0;
  for (Function& function : emitted_.program.functions) {
    for (Instruction& instruction : function.instructions) {
      for (Argument& factor : instruction.arguments) {
        if (function.phase <= Phase::forward || factor.kind != Argument::Kind::real || factor.real != 3)
          continue;
        factor.real *= 1.01;
        ++planted;
      }
    }
  }
  ASSERT_GT(planted, 0);
  EXPECT_EQ(check(), 1);
  EXPECT_THAT(report_.str(), HasSubstr("WRONG"));
}

}  // namespace
}  // namespace baton
