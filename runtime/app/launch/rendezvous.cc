#include "runtime/app/launch/rendezvous.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "runtime/app/job/flag_table.h"
#include "runtime/app/launch/device.h"
#include "runtime/app/launch/meeting.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/host/cores.h"
#include "runtime/io/data/data_check.h"

namespace baton {
namespace {

using nlohmann::json;

std::string machine_name() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return boot + host.data();
}

/// Containers of one machine count as hosts of their own, unless they see each other's processes.
std::string host_name() {
  std::error_code ignored;
  return machine_name() + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string() +
         std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string();
}

/// Runs `check`. What it refuses goes into the rank's contribution, for all to hear.
void noting_refusal(json& contribution, const std::function<void()>& check) {
  try {
    check();
  } catch (const UserError& error) {
    contribution["refusal"] = {error.what(), error.help()};
  }
}

void throw_any_refusal(const std::vector<json>& all) {
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const json refusal = all[rank].value("refusal", json());
    if (!refusal.is_null())
      throw UserError(fmt::format("on rank {}, {}", rank, refusal[0].get<std::string>()), refusal[1]);
  }
}

void compare(const std::vector<json>& greetings) {
  for (std::size_t rank = 1; rank < greetings.size(); ++rank) {
    std::string lines;
    for (const auto& [name, first] : greetings[0].at("facts").items()) {
      const std::string value = greetings[rank].at("facts").value(name, "unknown");
      if (value != first.get<std::string>())
        lines += fmt::format("\n  {} is {} on rank {}, but {} on rank 0", name, value, rank,
                             first.get<std::string>());
    }
    if (!lines.empty()) {
      throw UserError(fmt::format("rank {} was started for another run than rank 0{}", rank, lines),
                      "give every rank the same compiled model, the same data and the same flags");
    }
  }
}

std::vector<json> agree_on(Meeting& meeting, const std::string& round, const json& own) {
  const std::vector<json> all = meeting.exchange(round, own);
  try {
    throw_any_refusal(all);
    if (own.contains("facts")) compare(all);
  } catch (const UserError&) {
    meeting.disband(static_cast<int>(all.size()));
    throw;
  }
  return all;
}

json greeting_of(Membership& member, const Placement& place, const Meeting& meeting, const Artifact& artifact,
                 const RunOptions& options) {
  json greeting = {{"host", host_name()},
                   {"cores", fmt::format("{} {}", machine_name(), allowed_cores())},
                   {"store_address", meeting.store_address()},
                   {"shared_memory", fmt::format("/proc/{}/fd/{}", getpid(), member.shared_memory.get())}};
  noting_refusal(greeting, [&] {
    check_device(artifact.program(), options);
    member.job = std::make_unique<Job>(artifact, options);
    member.job->check_files();
    if (place.rank == 0) member.out = std::make_unique<OutFolder>(*member.job);
    greeting["facts"] = shared_flags(options);
    greeting["facts"]["the compiled model's checksum"] = fmt::format("{:016x}", artifact.fingerprint());
    greeting["facts"]["the data's checksum"] =
        fmt::format("{:016x}", fingerprint(member.job->data, artifact.program()));
    const std::optional<Dataset>& validation = member.job->validation_data;
    greeting["facts"]["the checksum of --val-data"] =
        validation ? fmt::format("{:016x}", fingerprint(*validation, artifact.program())) : "none";
    greeting["facts"]["the checksum of --init-from"] =
        member.job->given ? fmt::format("{:016x}", member.job->given->checksum()) : "none";
  });
  return greeting;
}

/// By rank, the first rank that says the same under `key`.
std::vector<int> first_alike(const std::vector<json>& greetings, const char* key) {
  std::map<std::string, int> firsts;
  std::vector<int> result(greetings.size());
  for (int rank = 0; rank < std::ssize(greetings); ++rank)
    result[rank] = firsts.emplace(greetings[rank].at(key), rank).first->second;
  return result;
}

/// A host's own name often stands for a loopback address, so the first host learns its address from another.
std::string address_of(const std::vector<json>& greetings, const std::vector<int>& hosts, int rank,
                       const Meeting& meeting) {
  if (hosts[rank] != 0) return meeting.own_address();
  const auto outsider = std::ranges::find_if(hosts, [](int host) { return host != 0; });
  if (outsider != hosts.end()) return greetings[outsider - hosts.begin()].at("store_address");
  return is_loopback(meeting.store_address()) ? meeting.store_address() : kLoopback;
}

/// Each rank opens its line with its number. Connections that do not are dropped.
std::vector<Descriptor> accept_ranks(const Descriptor& listener, int ranks, double timeout) {
  std::vector<Descriptor> lines(ranks);
  for (int joined = 0; joined < ranks;) {
    Descriptor line = accept_from(listener, timeout);
    if (!line)
      throw std::runtime_error(
          fmt::format("rank {} cannot reach rank 0",
                      std::ranges::find_if_not(lines, &Descriptor::operator bool) - lines.begin()));
    const timeval patience{.tv_sec = 2};
    setsockopt(line.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    int rank = -1;
    if (recv(line.get(), &rank, sizeof(rank), MSG_WAITALL) != sizeof(rank) || rank < 0 || rank >= ranks ||
        lines[rank])
      continue;
    lines[rank] = std::move(line);
    ++joined;
  }
  return lines;
}

}  // namespace

Membership rendezvous(const Placement& place, const Artifact& artifact, const RunOptions& options) {
  Meeting meeting(place, options);
  Membership member{
      .supervisor = "rank 0", .store = meeting.store(), .shared_memory = memory_file("baton-messages")};
  const std::vector<json> greetings =
      agree_on(meeting, "greeting", greeting_of(member, place, meeting, artifact, options));

  const std::vector<int> sharers = first_alike(greetings, "cores");
  member.core_place =
      static_cast<int>(std::count(sharers.begin(), sharers.begin() + place.rank, sharers[place.rank]));
  member.core_sharers = static_cast<int>(std::ranges::count(sharers, sharers[place.rank]));
  member.hosts = first_alike(greetings, "host");
  member.address = address_of(greetings, member.hosts, place.rank, meeting);
  if (const int first = member.hosts[place.rank]; first != place.rank) {
    member.shared_memory =
        Descriptor(open(greetings[first].at("shared_memory").get<std::string>().c_str(), O_RDWR | O_CLOEXEC));
  }

  json readiness = {{"shares_memory", static_cast<bool>(member.shared_memory)}};
  Descriptor listener;
  if (place.rank == 0) {
    noting_refusal(readiness, [&] {
      listener = listen_at({member.address, 0});
      member.out->rewind();
      readiness.update({{"host", member.address},
                        {"port", own_end_of(listener).port},
                        {"step", member.out->resumed_step()}});
    });
  }
  const std::vector<json> ready = agree_on(meeting, "ready", readiness);
  member.resumed_step = ready[0].at("step");
  for (int rank = 0; rank < place.ranks; ++rank) {
    if (!ready[rank].at("shares_memory")) member.hosts[rank] = rank;
  }

  member.line = connect_to({ready[0].at("host"), ready[0].at("port")}, options.timeout);
  if (!member.line)
    throw std::runtime_error(
        fmt::format("rank {} cannot reach rank 0 at {}", place.rank, ready[0].at("host").get<std::string>()));
  member.line.write({reinterpret_cast<const char*>(&place.rank), sizeof(place.rank)}, "to rank 0");
  if (place.rank == 0) member.lines_to_ranks = accept_ranks(listener, place.ranks, options.timeout);
  return member;
}

}  // namespace baton
