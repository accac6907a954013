#include "runtime/app/training/batch_source.h"

#include <fmt/format.h>

#include <numeric>

#include "runtime/app/job/short_batch.h"
#include "runtime/io/data/data_check.h"

namespace baton {

Batch checked_batch(const Program& program, std::int64_t step, Dataset data, bool trains) {
  const std::string name = data.path().string();
  if (data.samples() > program.batch_size) {
    throw UserError(
        fmt::format("{} has {} samples, but there is room for {}", name, data.samples(), program.batch_size),
        "compile with a larger --batch-size");
  }
  if (const std::string why = what_bars_batch(program, data.samples(), trains); !why.empty()) {
    throw UserError(
        fmt::format("{} has {} of {} samples\n  {}", name, data.samples(), program.batch_size, why),
        "leave out short batches, as a DataLoader does with drop_last=True");
  }
  check_data(data, program);
  std::vector<std::int64_t> samples(data.samples());
  std::iota(samples.begin(), samples.end(), 0);
  return {
      .step = step, .data = std::make_shared<const Dataset>(std::move(data)), .samples = std::move(samples)};
}

}  // namespace baton
