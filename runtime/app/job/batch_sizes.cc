#include "runtime/app/job/batch_sizes.h"

#include <fmt/format.h>

#include <set>

#include "runtime/io/data/batches.h"
#include "runtime/program/guards.h"

namespace baton {
namespace {

class SizeCheck {
 public:
  SizeCheck(const Program& program, const Dataset& data)
      : program_(program), data_(data), guards_(program.guards) {}

  bool may_fail() const {
    return !program_.guards.empty() || std::ranges::any_of(lengths_of(program_.inputs),
                                                           [](const Factor& each) { return each.least > 1; });
  }

  void check(IndexSpan samples, const char* kind, std::int64_t number) {
    const auto [sizes, is_new] =
        seen_.emplace(std::ssize(samples), batch_lengths(data_, program_.inputs, samples));
    if (is_new)
      guards_.check({sizes->first, sizes->second}, program_.inputs, fmt::format("{} {}", kind, number));
  }

 private:
  const Program& program_;
  const Dataset& data_;
  GuardCheck guards_;
  std::set<std::pair<std::int64_t, std::vector<std::int64_t>>> seen_;
};

}  // namespace

void check_batch_sizes(const Job& job) {
  constexpr std::int64_t kMostSamplesAhead = 1 << 24;
  const std::int64_t size = job.order.batch_size;
  if (SizeCheck training(job.program(), job.data); training.may_fail() && !job.options.fed_batches) {
    SampleOrder order(job.order);
    // Without lengths, all epochs have the same sizes.
    const std::int64_t ahead =
        lengths_of(job.program().inputs).empty() ? job.order.steps_per_epoch() : kMostSamplesAhead / size;
    for (std::int64_t step = 1; step <= std::min(job.steps, ahead); ++step)
      training.check(order.samples_of(step), "the batch of step", step);
  }
  SizeCheck validation(job.eval_program(), job.validation_data ? *job.validation_data : job.data);
  if (!validation.may_fail()) return;
  const std::vector<std::int64_t> held = job.validation_samples();
  for (std::int64_t first = 0; first < std::ssize(held); first += size) {
    validation.check(IndexSpan(held).subspan(first, std::min(size, std::ssize(held) - first)),
                     "validation batch", 1 + (first / size));
  }
}

}  // namespace baton
