#include "runtime/app/launch/rank_process.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <torch/csrc/distributed/c10d/FileStore.hpp>

#include "runtime/app/launch/check_options.h"
#include "runtime/app/launch/children.h"
#include "runtime/app/launch/device.h"
#include "runtime/app/launch/inheritance.h"
#include "runtime/app/launch/kernel_check.h"
#include "runtime/app/launch/rendezvous.h"
#include "runtime/app/supervisor/signals.h"
#include "runtime/app/training/training.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/changes.h"
#include "runtime/base/host/cores.h"
#include "runtime/engine/kernels/buffer.h"
#include "runtime/engine/step/not_finite.h"
#include "runtime/engine/transport/deferring.h"
#include "runtime/engine/transport/mixed.h"
#include "runtime/engine/transport/shared_memory.h"

namespace baton {
namespace {

/// Waking a sleeping rank takes about as long as the shortest steps do.
constexpr std::chrono::microseconds kSpinOnOwnCores{2000};

std::string inherited_path(const char* variable) {
  return "/proc/self/fd/" + from_environment(variable).value();
}

/// On one host, the launcher has made the checks and is the supervisor.
Membership inherit_membership(const Placement& place, const Artifact& artifact, const RunOptions& options) {
  const auto number = [](const char* variable) { return std::stoll(from_environment(variable).value()); };
  return {.job = std::make_unique<Job>(artifact, options),
          .resumed_step = number(inheritance::kResumedStep),
          .line = Descriptor(static_cast<int>(number(inheritance::kSupervisor))),
          .supervisor = "the launcher",
          .store = c10::make_intrusive<c10d::FileStore>(inherited_path(inheritance::kStore), place.ranks),
          .address = kLoopback,
          .hosts = std::vector<int>(place.ranks),
          .shared_memory = Descriptor(static_cast<int>(number(inheritance::kSharedMemory))),
          .core_place = place.rank,
          .core_sharers = place.ranks};
}

std::unique_ptr<Transport> connect(const Membership& member, int rank, c10::Device device,
                                   bool has_own_cores) {
  const std::vector<int>& hosts = member.hosts;
  const int ranks = static_cast<int>(hosts.size());
  const auto neighbours = std::ranges::count(hosts, hosts[rank]);
  const auto backend = [&] {
    return backend_transport(member.store, rank, ranks, backend_for(device, member.address));
  };
  if (ranks > 1 && (member.job->options.transport != "shm" || !can_share_memory(device) || neighbours == 1))
    return backend();

  RingSizes sizes = ring_sizes(member.job->program());
  for (int from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      if (hosts[from] != hosts[rank] || hosts[to] != hosts[rank]) sizes[from][to] = 0;
    }
  }
  // Gloo's own thread needs the core that a spinning rank would keep.
  const auto spin = has_own_cores && neighbours == ranks ? kSpinOnOwnCores : std::chrono::microseconds(0);
  std::unique_ptr<Transport> near = shared_memory_transport(member.shared_memory.get(), sizes, rank, spin);
  return neighbours == ranks ? std::move(near) : mixed_transport(std::move(near), backend(), hosts);
}

/// Each of Baton's launchers has one caller. Under another launcher, each rank has.
Callers callers_of(const Placement& place, const RunOptions& options, c10d::Store& store) {
  constexpr std::int64_t kBatchesKept = 1024;
  Callers callers;
  const int node = options.node_rank.value_or(0);
  if (place.launcher == "baton")
    callers.sharers = (place.ranks * (node + 1) / options.nodes) - (place.ranks * node / options.nodes);
  callers.is_first = place.launcher != "baton" || place.rank == place.ranks * node / options.nodes;
  if (callers.sharers == place.ranks) return callers;
  callers.count_reads = [&store](std::int64_t more) { return store.add("reads", more); };
  callers.first_said = [&store, rank = place.rank](const std::string& part, std::int64_t number,
                                                   const std::string& text) {
    if (rank == 0 && number > kBatchesKept)
      store.deleteKey(fmt::format("{}/{}", part, number - kBatchesKept));
    return store.compareSet(fmt::format("{}/{}", part, number), "", text);
  };
  return callers;
}

/// Rank 0's second thread, where no launcher of Baton's sees all ranks.
void supervise(Membership& member) {
  Supervisor supervisor(std::move(member.lines_to_ranks), member.job->options.timeout,
                        std::bind_front(&OutFolder::commit, member.out.get()));
  std::optional<Verdict> verdict;
  while (!verdict) verdict = supervisor.watch();
  // A restart goes on with this run, and must not find the earlier one's checkpoints.
  if (verdict->ending != Ending::broken) member.out->close(*verdict);
  // One rank on each host prints the verdict. This process goes last, so that all have been told.
  print_verdict(*verdict);
  std::set<int> hosts_told = {0};
  for (int rank = 1; rank < std::ssize(member.hosts); ++rank) {
    supervisor.dismiss(rank, *verdict,
                       supervisor.hears(rank) && hosts_told.insert(member.hosts[rank]).second);
  }
  supervisor.watch();
  supervisor.dismiss(0, *verdict, false);
}

Note outcome_of(int rank, const std::function<std::string()>& work) {
  using enum Note::Kind;
  try {
    return {.kind = done, .text = work()};
  } catch (const UserError& error) {
    return {failed, precedence::kError,
            fmt::format("on rank {}, {}\nhelp: {}", rank, error.what(), error.help()), Ending::refused};
  } catch (const NotFinite& error) {
    return {failed, precedence::kNotFinite + error.order(), error.what(), Ending::stopped};
  } catch (const PeerLost& error) {
    return {failed, precedence::kPeerLost, fmt::format("rank {} {}", rank, error.what()), Ending::broken};
  } catch (const std::exception& error) {
    return {failed, precedence::kError, fmt::format("rank {} failed: {}", rank, message_of(error)),
            Ending::broken};
  }
}

}  // namespace

bool is_one_rank(const RunOptions& options) {
  const std::optional<Placement> place = find_placement();
  return place && (options.nodes == 1 || place->launcher == "baton");
}

void run_one_rank(const std::filesystem::path& artifact, const RunOptions& options) {
  check_flags(options);
  survive_cut_files();
  const Placement place = find_placement().value();
  const Artifact compiled(
      from_environment(inheritance::kArtifact) ? inherited_path(inheritance::kArtifact) : artifact.string(),
      artifact.string());
  if (const std::size_t needed = compiled.program().ranks.size(); std::cmp_not_equal(place.ranks, needed)) {
    throw UserError(fmt::format("{} started {} ranks, but the model was compiled for {}", place.launcher,
                                place.ranks, needed),
                    fmt::format("start {} ranks in all, or compile with --stages and --replicas that make {}",
                                needed, place.ranks));
  }
  if (options.max_restarts > 0 && place.launcher != "baton") {
    throw UserError(
        fmt::format("--max-restarts is for ranks that Baton starts, and {} started these", place.launcher),
        "let that launcher restart them, and pass --resume");
  }
  const bool on_one_host = from_environment(inheritance::kSupervisor).has_value();
  if (!on_one_host) block_stop_signals(false);
  Membership member =
      on_one_host ? inherit_membership(place, compiled, options) : rendezvous(place, compiled, options);
  catch_stop_signals();

  // Other threads may be in waits that never end, so nothing is destroyed.
  const auto end_process = [&](const Verdict& verdict) {
    print_verdict(verdict);
    std::fflush(nullptr);
    std::_Exit(verdict.ending == Ending::broken && place.launcher == "baton"
                   ? kBrokenStatus
                   : exit_status_of(verdict.ending));
  };
  if (member.out) std::thread(supervise, std::ref(member)).detach();
  Pulse pulse(std::move(member.line), place.rank, member.supervisor, on_one_host ? INFINITY : options.timeout,
              end_process);

  std::unique_ptr<Transport> transport;
  const Verdict verdict = pulse.leave(outcome_of(place.rank, [&] {
    const CoreShare share =
        share_of_cores(allowed_cores(), member.core_place, member.core_sharers, processor_quota());
    const bool pinned = !share.cores.empty() && options.threads.value_or(1) <= std::ssize(share.cores);
    const c10::Device device = claim_device(compiled.program(), options, place, *member.store);
    Job& job = *member.job;
    const auto verdicts_on = [&](const Job& checked) {
      const auto check = [&](const Program& program, bool is_used) {
        return is_used && !options.no_codegen ? check_kernels(program, device) : std::vector<KernelVerdict>();
      };
      return std::pair(check(checked.program(), true),
                       check(checked.eval_program(), checked.eval_artifact.has_value()));
    };
    const auto drop_failed_kernels = [&](Job& checked, const auto& verdicts) {
      if (auto rest = without_failed_kernels(checked.program(), verdicts.first, *transport, device))
        checked.replace_program(std::move(*rest));
      if (auto rest = without_failed_kernels(checked.eval_program(), verdicts.second, *transport, device))
        checked.replace_eval_program(std::move(*rest));
    };
    const std::pair verdicts = verdicts_on(job);
    start_device(device);
    // The transport's threads start first, so that they may run on whichever core is free.
    transport = connect(member, place.rank, device, pinned);
    if (options.emulate_gpu) transport = deferring_transport(std::move(transport));
    drop_failed_kernels(job, verdicts);
    if (pinned) pin_to(share.cores);
    pool_tensor_memory();
    at::set_num_threads(options.threads.value_or(share.threads));
    return train_rank(job, member.resumed_step, *transport, device, pulse,
                      callers_of(place, options, *member.store),
                      /*watches_files=*/member.hosts[place.rank] == place.rank,
                      [&](Job& later) { drop_failed_kernels(later, verdicts_on(later)); });
  }));
  if (verdict.ending == Ending::finished) transport->close();
  end_process(verdict);
  std::abort();
}

}  // namespace baton
