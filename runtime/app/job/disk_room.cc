#include "runtime/app/job/disk_room.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <ranges>
#include <utility>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

std::int64_t weights_file_bytes(const Job& job) {
  std::int64_t bytes = 0;
  for (const Weight& weight : job.program().weights) {
    if (weight.role == WeightRole::constant ||
        (job.options.only_trained && weight.role != WeightRole::trained))
      continue;
    bytes += weight.type.bytes(0) * std::ssize(weight.names());
  }
  return bytes;
}

std::int64_t model_folder_bytes(const Job& job) {
  std::int64_t of_base = 0;
  for (const WeightFiles::Entry& entry : std::views::values(job.given->model_folder()->entries))
    of_base += entry.tensor.elements() * static_cast<std::int64_t>(c10::elementSize(entry.tensor.dtype));
  std::int64_t trained = 0;
  for (const Weight& weight : job.program().weights)
    trained += weight.role == WeightRole::trained ? weight.type.bytes(0) : 0;
  return std::max(of_base, trained);
}

std::int64_t result_bytes(const Job& job) {
  return (job.writes_model_folder() ? model_folder_bytes(job) : weights_file_bytes(job)) +
         job.options.onnx_bytes;
}

std::int64_t best_bytes(const Job& job) { return job.validates() ? weights_file_bytes(job) : 0; }

std::int64_t checkpoint_bytes(const Job& job) {
  const OptimizerOptions optimizer = job.update_options().optimizer;
  const bool is_adam = optimizer.kind == OptimizerKind::adam || optimizer.kind == OptimizerKind::adamw;
  const int moments =
      is_adam || job.options.optimizer.empty() ? 2 : static_cast<int>(optimizer.momentum != 0);
  std::int64_t bytes = 0;
  for (const Weight& weight : job.program().weights) {
    bytes += (1 + moments) * weight.gradient_bytes();
    if (!job.options.only_trained && !weight.quantization &&
        (weight.role == WeightRole::frozen || weight.role == WeightRole::buffer))
      bytes += weight.type.bytes(0);
  }
  return bytes;
}

std::int64_t free_bytes(const std::filesystem::path& folder) {
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(folder, unknown);
  // Mounted object stores have no size to tell.
  return unknown || space.capacity == 0
             ? INT64_MAX
             : static_cast<std::int64_t>(std::min<std::uintmax_t>(space.available, INT64_MAX));
}

std::string size_text(std::int64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

void check_disk_room(const Job& job, std::int64_t resumed_step, std::int64_t checkpoints) {
  const RunOptions& options = job.options;
  const std::int64_t in_one_file = job.writes_model_folder() ? best_bytes(job) : weights_file_bytes(job);
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(in_one_file, limit.rlim_cur)) {
    throw UserError(fmt::format("the weights need {} of disk space in {}, but a file may have only {}",
                                size_text(in_one_file), options.out.string(),
                                size_text(static_cast<std::int64_t>(limit.rlim_cur))),
                    "raise the limit with `ulimit -f`");
  }
  // An old checkpoint goes only when the new one is whole, and before the result is written.
  const std::int64_t saves = options.save_every && job.steps > resumed_step
                                 ? 1 + ((job.steps - resumed_step - 1) / *options.save_every)
                                 : 0;
  const auto more_checkpoints = [&](std::int64_t most) {
    return std::min(saves, most - std::min<std::int64_t>(checkpoints, options.keep)) * checkpoint_bytes(job);
  };
  const std::int64_t needed = best_bytes(job) + std::max(more_checkpoints(options.keep + 1LL),
                                                         more_checkpoints(options.keep) + result_bytes(job));
  if (const std::int64_t room = free_bytes(options.out); needed > room) {
    throw UserError(
        fmt::format(
            "the run needs {} of disk space in {}, which has {} free\n  the result takes {}, the best "
            "weights {}, and a checkpoint {}",
            size_text(needed), options.out.string(), size_text(room), size_text(result_bytes(job)),
            size_text(best_bytes(job)), size_text(checkpoint_bytes(job))),
        "make room, choose another --out, or write less with --keep 1 or --only-trained");
  }
}

bool has_room_for_a_checkpoint(const Job& job) {
  return checkpoint_bytes(job) + best_bytes(job) + result_bytes(job) <= free_bytes(job.options.out);
}

}  // namespace baton
