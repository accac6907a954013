#include "driver/check/check.h"

#include "driver/check/reference.h"

namespace baton {
namespace {

// Rounding in float32, for sums that are taken in another order.
constexpr double kLossTolerance = 1e-4;
constexpr double kGradientTolerance = 2e-3;
/// Of the largest gradient: a weight whose own gradient is zero in theory still gets this much noise.
constexpr double kNoise = 1e-5;

constexpr double kHalfPrecisionFactor = 50;

double norm_of(const at::Tensor& tensor) { return tensor.abs().to(at::kDouble).norm().item<double>(); }

/// Half precision rounds more coarsely.
double coarseness(const Program& program, DType precision) {
  return precision != DType::f32 || std::ranges::any_of(program.weights, is_half, &Weight::computed_type)
             ? kHalfPrecisionFactor
             : 1;
}

/// Returns how many of the loss and the gradients differ.
int compare(const StepGradients& actual, const StepGradients& expected, double coarse,
            const CheckRequest& request, std::ostream& out) {
  double largest = 0;
  std::size_t width = 6;
  for (const auto& [name, gradient] : actual.gradients) {
    if (expected.gradients.at(name).defined())
      largest = std::max(largest, norm_of(expected.gradients.at(name)));
    width = std::max(width, name.size());
  }
  int failures = 0;
  const auto print = [&](const std::string& name, double size, double error, double relative, bool passes) {
    out << fmt::format("{:<{}}  {:>11.4g}  {:>13.2e}  {:>8.1e}{}\n", name, width, size, error, relative,
                       passes ? "" : "  WRONG");
    failures += passes ? 0 : 1;
  };
  out << fmt::format("\n{:<{}}  {:>11}  {:>13}  {:>8}\n", "", width, "norm", "largest error", "relative");
  const double loss_error = std::abs(actual.loss - expected.loss);
  print("loss", expected.loss, loss_error, loss_error / std::abs(expected.loss),
        loss_error <= coarse * ((kLossTolerance * std::abs(expected.loss)) + 1e-6));
  for (const auto& [name, gradient] : actual.gradients) {
    const at::Tensor& wanted = expected.gradients.at(name);
    if (gradient.numel() == 0) continue;
    const at::Tensor difference = wanted.defined() ? gradient - wanted : gradient;
    const double size = wanted.defined() ? norm_of(wanted) : 0;
    const double error = norm_of(difference);
    print(name, size, difference.abs().max().item<double>(), error == 0 ? 0 : error / size,
          wanted.defined() && error <= coarse * ((kGradientTolerance * size) + (kNoise * largest)));
  }
  for (const auto& [name, wanted] : expected.gradients) {
    if (wanted.defined() && !actual.gradients.contains(name) && !request.frozen.contains(name))
      print(name, norm_of(wanted), wanted.abs().max().item<double>(), 1, false);
  }
  if (failures == 0) {
    out << fmt::format("the loss and all {} gradients agree with the uncut model's within rounding\n",
                       actual.gradients.size());
  } else {
    out << fmt::format("{} of these differ from the uncut model's beyond rounding\n", failures);
  }
  return failures;
}

}  // namespace

int check_gradients(Model& model, const Program& program,
                    const std::function<at::Tensor(const Weight&)>& contents, const CheckRequest& request,
                    std::ostream& out) {
  std::vector<at::Tensor> batch;
  batch.reserve(program.inputs.size());
  for (const Input& input : program.inputs) batch.push_back(request.batch.at(input.name));
  const double coarse = coarseness(program, request.trace.precision);
  std::ostringstream report;
  const auto agrees = [&](Kinks* kinks) {
    const StepGradients actual = gradients_of_one_step(program, contents, batch, request.seed);
    report.str("");
    return compare(actual, reference_gradients(model, program, request, kinks), coarse, request, report) == 0;
  };
  bool passes = agrees(nullptr);
  if (!passes) {
    Kinks kinks(batch.empty() ? program.batch_size : batch.front().size(0), coarse * kLossTolerance);
    gradients_of_one_step(program, contents, batch, request.seed, std::bind_front(&Kinks::note, &kinks));
    passes = !kinks.empty() && agrees(&kinks);
    if (passes) {
      report << fmt::format(
          "note: {} inputs of ReLUs are within rounding of zero, and fell on the other side in the uncut "
          "model, as ties in a max pool can. "
          "Both sides are right, so it was run again with the layout's.\n",
          kinks.crossings());
    }
  }
  out << report.str();
  return passes ? 0 : 1;
}

}  // namespace baton
