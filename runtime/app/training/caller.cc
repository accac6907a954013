#include "runtime/app/training/caller.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "runtime/app/training/stored_batches.h"
#include "runtime/io/data/data_check.h"
#include "runtime/io/report/layout_note.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {
namespace {

using nlohmann::json;

[[noreturn]] void caller_is_gone() {
  throw UserError("the program that started the run has ended",
                  "start it again with that folder as out, and resume");
}

bool try_to_say(const Descriptor& line, const json& message) {
  const std::string text = message.dump(-1, ' ', false, json::error_handler_t::replace);
  return line && TEMP_FAILURE_RETRY(send(line.get(), text.data(), text.size(), MSG_NOSIGNAL)) >= 0;
}

void say(const Descriptor& line, const json& message) {
  if (!try_to_say(line, message)) caller_is_gone();
}

// The workers of a loader keep the line open after their parent's death.
void await_message(const Descriptor& line) {
  ucred caller{};
  socklen_t size = sizeof caller;
  getsockopt(line.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size);
  const Descriptor process(static_cast<int>(syscall(SYS_pidfd_open, caller.pid, 0)));
  if (!process && errno == ESRCH) caller_is_gone();
  std::array events = {pollfd{.fd = line.get(), .events = POLLIN},
                       pollfd{.fd = process.get(), .events = POLLIN}};
  TEMP_FAILURE_RETRY(poll(events.data(), events.size(), -1));
  if (events[1].revents != 0) caller_is_gone();
}

json hear(const Descriptor& line) {
  await_message(line);
  std::array<char, 1 << 12> text{};
  const auto size = TEMP_FAILURE_RETRY(recv(line.get(), text.data(), text.size(), 0));
  if (size <= 0) caller_is_gone();
  return json::parse(text.begin(), text.begin() + size);
}

Descriptor dial(const std::filesystem::path& path, const json& greeting) {
  Descriptor line(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.string().copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(line.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    throw_system_error("cannot reach --caller " + path.string());
  say(line, greeting);
  return line;
}

/// Each batch is a safetensors file in the caller's memory, which it keeps until all its ranks have it open.
class FedBatches final : public BatchSource {
 public:
  FedBatches(const Job& job, Callers callers, bool trains, std::int64_t after_step,
             const std::string& checkpoint)
      : job_(job),
        callers_(std::move(callers)),
        trains_(trains),
        step_(after_step),
        line_(dial(job.options.caller, {{"wants", part()},
                                        {"sharers", callers_.sharers},
                                        {"after", after_step},
                                        {"checkpoint", checkpoint}})) {
    if (trains && !hear(line_).at("found")) {
      throw UserError(fmt::format("the loader cannot go on from {}", checkpoint),
                      "pass the loader that the run began with");
    }
  }

  std::optional<Batch> next() override {
    if (!ending_.empty() || (trains_ && !job_.ends_with_loader() && step_ >= job_.steps)) return std::nullopt;
    const json message = hear(line_);
    ++step_;
    ending_ = message.value("end", "");
    if (!ending_.empty()) {
      check_alike(ending_);
      return std::nullopt;
    }
    const std::string file = message.at("file");
    Source source = open_source(file, job_.data.options());
    if (message.value("has start", false))
      start_ = std::make_shared<const std::string>(map_safetensors(file).metadata.at("start"));
    source.files.clear();
    say(line_, {{"took", step_}});
    Batch batch = checked_batch(trains_ ? job_.program() : job_.eval_program(), step_,
                                Dataset(name(), std::move(source), job_.data.options()), trains_);
    check_alike(std::to_string(fingerprint(*batch.data, job_.program())));
    if (!trains_) return batch;
    batch.position = {
        .epoch = message.at("epoch"),
        .ends_epoch = message.at("ends epoch"),
        .loader_state = [start = start_, checksum = message.at("checksum").get<std::int64_t>()] {
          json state = json::parse(*start);
          state["checksum"] = checksum;
          return state.dump();
        }};
    check_length(batch.position);
    batch.augmentation_seed = SampleOrder({.seed = job_.options.seed}).seed_of(step_);
    return batch;
  }

  bool is_cut_short() const override { return ending_ == "early"; }

 private:
  const char* part() const { return trains_ ? "training" : "validation"; }
  std::string name() const { return fmt::format("the loader's {} batch {}", part(), step_); }

  /// Only a schedule relies on the loader's length.
  void check_length(const Position& position) const {
    const RunOptions& options = job_.options;
    const bool drops_by_epoch = options.lr_schedule == "step" && !options.decay_every;
    const bool falls_to_zero = options.lr_schedule == "linear" || options.lr_schedule == "cosine";
    if (!drops_by_epoch && !(falls_to_zero && job_.ends_with_loader())) return;
    const std::int64_t length = job_.order.steps_per_epoch();
    if (position.ends_epoch == (step_ % length == 0) || step_ == options.steps) return;
    throw UserError(
        fmt::format(
            "epoch {} of the loader has {} batches than the {} of its len(), which the {} schedule relies on",
            position.epoch, position.ends_epoch ? "fewer" : "more", length, options.lr_schedule),
        fmt::format("correct the __len__ of the sampler, or pass {}",
                    drops_by_epoch ? "--decay-every" : "--steps"));
  }

  void check_alike(const std::string& text) const {
    if (!callers_.first_said || callers_.first_said(part(), step_, text) == text) return;
    throw UserError(
        fmt::format("{} differs between the ranks", name()),
        "give every rank the same loader, without a DistributedSampler: Baton assigns the samples");
  }

  const Job& job_;
  Callers callers_;
  bool trains_;
  std::int64_t step_;
  std::string ending_;
  /// The loader's state at the start of an epoch, as JSON.
  std::shared_ptr<const std::string> start_;
  Descriptor line_;
};

}  // namespace

Caller::Caller(const Job& job, Callers callers, int rank) : job_(job), callers_(std::move(callers)) {
  if (job.options.caller.empty()) return;
  const json layout =
      rank == 0 ? json::parse(layout_note(job.program(), job.artifact.text("summary").value_or(""))) : json();
  line_ = dial(job.options.caller,
               {{"wants", "to tell"}, {"rank", rank}, {"steps", job.steps}, {"layout", layout}});
  const json reply = hear(line_);
  answers_ = reply.at("answers");
  takes_weights_ = reply.at("takes weights");
}

std::unique_ptr<BatchSource> Caller::training_batches(std::int64_t after_step,
                                                      const std::filesystem::path& checkpoint) const {
  if (!job_.options.fed_batches) return stored_training_batches(job_, after_step);
  return std::make_unique<FedBatches>(job_, callers_, /*trains=*/true, after_step, checkpoint.string());
}

std::unique_ptr<BatchSource> Caller::validation_batches() {
  if (!job_.validation_is_fed()) return stored_validation_batches(job_);
  // The ranks compare each pass by itself, since a loader may shuffle.
  Callers callers = callers_;
  if (callers.first_said) {
    callers.first_said = [said = callers_.first_said, pass = ++passes_](
                             const std::string& part, std::int64_t number, const std::string& text) {
      return said(fmt::format("{}{}", part, pass), number, text);
    };
  }
  return std::make_unique<FedBatches>(job_, std::move(callers), /*trains=*/false, 0, "");
}

bool Caller::tell_figures(std::int64_t step, std::int64_t epoch, const NamedNumbers& figures) const {
  if (!line_) return true;
  say(line_, {{"step", step}, {"epoch", epoch}, {"figures", figures}});
  return !answers_ || hear(line_).at("go on");
}

void Caller::tell_checkpoint(const std::filesystem::path& checkpoint) const {
  try_to_say(line_, {{"checkpoint", checkpoint.filename().string()}});
}

void Caller::tell_result(const std::string& name) const { try_to_say(line_, {{"result", name}}); }

void Caller::tell_stopped(std::int64_t step) const { try_to_say(line_, {{"stopped", step}}); }

}  // namespace baton
