#include "runtime/app/training/saver.h"

#include <ATen/ops/tensor.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include <random>

#include "runtime/app/job/disk_room.h"
#include "runtime/app/job/out_folder.h"
#include "runtime/base/file/atomic_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

Note unsaved(int rank, const std::string& why) {
  return {
      .kind = Note::Kind::unsaved,
      .text = fmt::format("rank {} could not save a checkpoint: {}\nhelp: the earlier checkpoints are whole; "
                          "make room, and go on with --resume",
                          rank, why)};
}

ShardWriter::Listener telling(Pulse& pulse, int rank) {
  return {.saved =
              [&pulse](std::int64_t step, const ShardFile& shard) {
                pulse.tell({Note::Kind::saved, step, describe_shard(shard)});
              },
          .failed = [&pulse,
                     rank](const std::exception& error) { pulse.tell(unsaved(rank, message_of(error))); }};
}

std::int64_t sum_over_all_ranks(RankLoop& loop, std::int64_t own) {
  const at::Tensor sum = at::tensor({static_cast<double>(own)}, at::kDouble).to(loop.device());
  loop.sum_over_all_ranks(sum);
  return sum.item<std::int64_t>();
}

/// Each rank looks for a file that rank 0 has just written.
bool do_all_ranks_see(const fs::path& out, RankLoop& loop) {
  if (loop.transport().ranks() == 1) return true;
  const bool is_first = loop.transport().rank() == 0;
  const auto file_of = [&](std::int64_t number) { return out / fmt::format(".baton-{:08x}", number); };
  const std::int64_t own = is_first ? std::random_device()() : 0;
  if (is_first) AtomicFile(file_of(own)).commit_unsynced();
  const fs::path file = file_of(sum_over_all_ranks(loop, own));
  // Opening a folder makes NFS forget which names it has not found there.
  sync_folder(fs::absolute(out).parent_path());
  std::error_code absent;
  const std::int64_t blind = sum_over_all_ranks(loop, fs::exists(file, absent) ? 0 : 1);
  if (is_first) fs::remove(file);
  return blind == 0;
}

bool saves_by_clock(const RunOptions& options, RankLoop& loop, const Caller& caller) {
  const bool is_wanted = loop.transport().rank() == 0 && !options.save_every && options.save_minutes > 0;
  if (do_all_ranks_see(options.out, loop)) return is_wanted;
  const std::string problem = fmt::format("not all ranks see the folder {} of rank 0", options.out.string());
  if (options.save_every || caller.takes_weights()) {
    throw UserError(fmt::format("{}, {}", problem,
                                options.save_every ? "where each saves its part of a checkpoint"
                                                   : "from which the model is to get its weights"),
                    "pass an --out that all hosts share");
  }
  if (is_wanted) warn(problem + ", so this run can save no checkpoint");
  return false;
}

}  // namespace

Saver::Saver(const Job& job, std::int64_t resumed_step, RankLoop& loop, Trainer& trainer,
             const WeightSource& source, Pulse& pulse, const Caller& caller)
    : job_(job),
      loop_(loop),
      trainer_(trainer),
      pulse_(pulse),
      caller_(caller),
      store_(job.options.out),
      saves_by_clock_(saves_by_clock(job.options, loop, caller)),
      resumed_step_(resumed_step),
      finished_{.step = {.number = resumed_step}},
      saved_step_(resumed_step),
      writer_(loop, trainer, source, job.options.only_trained, telling(pulse, loop.transport().rank())),
      rescuer_([this](const std::stop_token& stop) { rescue_for_another(stop); }) {}

void Saver::note_finished(std::int64_t step, const Position& position) {
  const std::scoped_lock lock(mutex_);
  if (step > finished_.step.number) before_ = std::move(finished_);
  finished_ = {FinishedStep::of(step, loop_, trainer_), position};
  if (const c10::Device device = loop_.device(); !device.is_cpu())
    finished_.updated.emplace(device.type())
        .record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  noted_.notify_all();
}

void Saver::take_back(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  go_back_to(step - 1);
}

void Saver::go_back_to(std::int64_t step) {
  if (finished_.step.number > step) finished_ = std::exchange(before_, {});
}

bool Saver::is_due() {
  using Minutes = std::chrono::duration<double, std::chrono::minutes::period>;
  const auto now = std::chrono::steady_clock::now();
  if (!saves_by_clock_ || now - due_since_ < Minutes(job_.options.save_minutes)) return false;
  due_since_ = now;
  if (has_room_for_a_checkpoint(job_)) return true;
  warn(fmt::format("no checkpoint is saved now, since the result would no longer fit into {}",
                   job_.options.out.string()));
  return false;
}

void Saver::change(const std::function<std::set<int>()>& edit) {
  const std::scoped_lock lock(mutex_);
  writer_.wait();
  writer_.keep_whole(edit());
  finished_.step = FinishedStep::of(finished_.step.number, loop_, trainer_);
}

void Saver::save() {
  const std::scoped_lock lock(mutex_);
  save_while_locked();
}

void Saver::save_while_locked() {
  if (saved_step_ == finished_.step.number) return;
  const fs::path checkpoint = store_.path_of(finished_.step.number);
  fs::create_directories(checkpoint);
  if (loop_.transport().rank() == 0 && finished_.position.loader_state)
    write_text_file(position_path(checkpoint), finished_.position.loader_state());
  caller_.tell_checkpoint(checkpoint);
  writer_.save(finished_.step, checkpoint);
  saved_step_ = finished_.step.number;
}

void Saver::rescue() {
  const std::scoped_lock lock(mutex_);
  if (trainer_.is_updating() || finished_.step.number == resumed_step_) return;
  pulse_.tell({Note::Kind::rescue, finished_.step.number, store_.path_of(finished_.step.number).string()});
  save_for_rescue();
}

// No device gets past the next update without the rank that failed, even if its host has, so the state stays.
void Saver::rescue_for_another(const std::stop_token& stop) {
  const std::optional<std::int64_t> step = pulse_.await_rescue(stop);
  std::unique_lock lock(mutex_);
  if (!step || !noted_.wait(lock, stop, [&] { return finished_.step.number >= *step; })) return;
  go_back_to(*step);
  save_for_rescue();
}

void Saver::save_for_rescue() {
  try {
    // The rank's own stream may be waiting for the rank that failed.
    c10::OptionalStreamGuard guard;
    if (finished_.updated) {
      const c10::Stream stream =
          c10::impl::VirtualGuardImpl(loop_.device().type()).getStreamFromGlobalPool(loop_.device());
      finished_.updated->block(stream);
      guard.reset_stream(stream);
    }
    save_while_locked();
    pulse_.tell({.kind = Note::Kind::rescuing});
  } catch (const std::exception& error) {
    pulse_.tell(unsaved(loop_.transport().rank(), message_of(error)));
  }
}

}  // namespace baton
