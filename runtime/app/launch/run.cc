#include "runtime/app/launch/run.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>

#include "runtime/app/job/flag_table.h"
#include "runtime/app/job/job.h"
#include "runtime/app/job/out_folder.h"
#include "runtime/app/launch/check_options.h"
#include "runtime/app/launch/children.h"
#include "runtime/app/launch/device.h"
#include "runtime/app/launch/inheritance.h"
#include "runtime/app/launch/placement.h"
#include "runtime/app/supervisor/signals.h"
#include "runtime/app/supervisor/supervisor.h"
#include "runtime/base/error/messages.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/changes.h"

namespace baton {
namespace {

const Verdict kInterrupted{Ending::stopped, "interrupted again, so nothing more was saved\n"};

RankCommand command_of_rank(RankCommand command, int rank, int ranks, int local_rank, int attempt) {
  command.variables = {{"BATON_RANK", std::to_string(rank)},
                       {"BATON_RANKS", std::to_string(ranks)},
                       {"BATON_LOCAL_RANK", std::to_string(local_rank)},
                       {"BATON_ATTEMPT", std::to_string(attempt)}};
  return command;
}

/// The launcher is the supervisor.
Verdict attempt_on_one_host(const RankCommand& common, const Job& job, OutFolder& out, int attempt) {
  if (attempt > 0) out.find_checkpoint();
  out.rewind();
  const int ranks = static_cast<int>(job.program().ranks.size());
  const Descriptor shared_memory = memory_file("baton-messages");
  const Descriptor store = memory_file("baton-store");
  Children children;
  std::vector<Descriptor> sockets;
  for (int rank = 0; rank < ranks; ++rank) {
    auto [own_end, ranks_end] = socket_pair();
    RankCommand command = command_of_rank(common, rank, ranks, rank, attempt);
    command.variables[inheritance::kResumedStep] = std::to_string(out.resumed_step());
    command.descriptors.insert({{inheritance::kSupervisor, ranks_end.get()},
                                {inheritance::kSharedMemory, shared_memory.get()},
                                {inheritance::kStore, store.get()}});
    children.start(rank, command);
    sockets.push_back(std::move(own_end));
  }

  Supervisor supervisor(std::move(sockets), job.options.timeout, std::bind_front(&OutFolder::commit, &out));
  std::optional<Verdict> verdict;
  while (!verdict) {
    if (stop_is_urgent()) {
      verdict = kInterrupted;
      break;
    }
    if (stop_is_requested()) supervisor.request_stop();
    for (const Children::Loss& loss : children.losses()) supervisor.report_lost(loss.rank, loss.how);
    verdict = supervisor.watch();
  }
  if (verdict->ending != Ending::finished) {
    // A rank that saw its line close would report the launcher as lost.
    children.end_all();
    return *verdict;
  }
  for (int rank = 0; rank < ranks; ++rank) supervisor.dismiss(rank, *verdict, false);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (!children.empty() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    children.losses();
  }
  return *verdict;
}

/// Rank 0 is the supervisor, and the ranks print its verdict. The launcher adds what only it can see.
Verdict attempt_as_one_node(const RankCommand& common, const RunOptions& options, int ranks, int attempt) {
  constexpr double kSecondsToFollow = 3;
  const int first = ranks * *options.node_rank / options.nodes;
  Children children;
  for (int rank = first; rank < ranks * (*options.node_rank + 1) / options.nodes; ++rank) {
    children.start(rank, command_of_rank(common, rank, ranks, rank - first, attempt));
  }
  Verdict verdict;
  AwakeClock clock;
  double seconds_since_failure = 0;
  bool passed_on_stop = false;
  while (!children.empty() && seconds_since_failure < kSecondsToFollow) {
    if (stop_is_urgent()) return kInterrupted;
    if (stop_is_requested() && !std::exchange(passed_on_stop, true)) children.signal_all(SIGTERM);
    std::this_thread::sleep_for(kPulseInterval / 4);
    const double elapsed = clock.lap();
    if (verdict.ending != Ending::finished) seconds_since_failure += elapsed;
    for (const Children::Loss& loss : children.losses()) {
      if (!loss.status) verdict.message += fmt::format("error: rank {} {}\n", loss.rank, loss.how);
      const int status = loss.status.value_or(kBrokenStatus);
      if (status == 0 || verdict.ending == Ending::refused) continue;
      verdict.ending = status == kBrokenStatus ? Ending::broken : Ending::stopped;
      if (status == 2) verdict.ending = Ending::refused;
    }
  }
  return verdict;
}

/// `out` is null where a rank has it.
int with_restarts(int most, const OutFolder* out, const std::function<Verdict(int attempt)>& try_run) {
  catch_stop_signals();
  for (int attempt = 0;; ++attempt) {
    Verdict verdict = try_run(attempt);
    const bool is_last = verdict.ending != Ending::broken || attempt == most || stop_is_requested();
    if (is_last && out != nullptr) out->close(verdict);
    print_verdict(verdict);
    if (is_last) return exit_status_of(verdict.ending);
    print_message("progress", fmt::format("starting again from the last checkpoint: restart {} of {}\n",
                                          attempt + 1, most));
  }
}

}  // namespace

void check_run_options(const RunOptions& options) {
  check_flags(options);
  if (!options.resume && !options.overwrite && !options.eval) refuse_earlier_run(options.out);
}

int run(const std::filesystem::path& artifact, const RunOptions& options) {
  check_flags(options);
  const Descriptor file(open(artifact.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const Artifact compiled(artifact);
  const int ranks = static_cast<int>(compiled.program().ranks.size());
  const auto command_for = [&](const RunOptions& flags) {
    RankCommand command{.words = command_words(flags), .descriptors = {{inheritance::kArtifact, file.get()}}};
    command.words.insert(command.words.end(), {"--", artifact.string()});
    return command;
  };
  if (options.nodes == 1 && find_placement()) become(command_for(options));
  check_device(compiled.program(), options);

  check_ranks_of_one_host(((ranks - 1) / options.nodes) + 1);
  if (options.nodes > ranks) {
    throw UserError(
        fmt::format("--nodes is {}, but the model was compiled for {} ranks", options.nodes, ranks),
        "use fewer hosts, or compile with more --stages or --replicas");
  }
  if (options.nodes > 1) {
    return with_restarts(options.max_restarts, nullptr, [&](int attempt) {
      RunOptions flags = options;
      flags.resume |= attempt > 0;
      flags.overwrite &= attempt == 0;
      return attempt_as_one_node(command_for(flags), options, ranks, attempt);
    });
  }
  const Job job(compiled, options);
  job.check_files();
  survive_cut_files();
  OutFolder out(job);
  return with_restarts(options.max_restarts, &out, [&](int attempt) {
    return attempt_on_one_host(command_for(options), job, out, attempt);
  });
}

}  // namespace baton
