#include "runtime/app/launch/meeting.h"

#include <c10/util/Logging.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <numeric>
#include <stdexcept>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;
using nlohmann::json;

constexpr std::chrono::milliseconds kBetweenLooks{20};
constexpr double kSecondsToConnect = 1;

auto after(double seconds) { return Clock::now() + std::chrono::duration<double>(seconds); }

bool names_only_loopback(const std::string& host) {
  const std::vector<std::string> addresses = addresses_of(host);
  return !addresses.empty() && addresses[0] != host && std::ranges::all_of(addresses, is_loopback);
}

Endpoint meeting_point_of(const Placement& place, const RunOptions& options) {
  if (place.launcher_has_store) return place.meeting_point;
  Endpoint point = options.rendezvous.empty() ? place.meeting_point : Endpoint::parse(options.rendezvous);
  if ((place.on_one_host && !is_loopback(point.host)) || point.host == "localhost") point.host = kLoopback;
  if (point.host.empty()) {
    throw UserError(fmt::format("{} does not say where the ranks can meet", place.launcher),
                    "pass --rendezvous HOST:PORT with the host of rank 0, or set MASTER_ADDR to it");
  }
  // Debian has a host's own name stand for 127.0.1.1, while other hosts know its real address by that name.
  if (!place.other_host.empty() && names_only_loopback(point.host))
    point.host = own_address_towards(place.other_host).value_or(point.host);
  return point;
}

/// The one address of `host` that rank 0 listens on.
std::string address_to_serve(const std::string& host, const Placement& place) {
  const std::vector<std::string> addresses = addresses_of(host);
  if (addresses.empty()) {
    throw UserError(fmt::format("the ranks are to meet at '{}', which has no address", host),
                    "correct the name in --rendezvous or MASTER_ADDR");
  }
  if (names_only_loopback(host)) {
    const std::string fault =
        fmt::format("on this host, '{}' stands for {}, which no other host can reach", host, addresses[0]);
    const std::string help = "give this host's numeric address in --rendezvous HOST:PORT or MASTER_ADDR";
    // The other launchers may all run on one machine.
    if (place.launcher == "mpirun" || place.launcher == "srun") throw UserError(fault, help);
    warn(fmt::format("{}; if there are others, {}", fault, help));
  }
  const auto outer = std::ranges::find_if_not(addresses, is_loopback);
  return outer == addresses.end() ? addresses[0] : *outer;
}

}  // namespace

Meeting::Meeting(const Placement& place, const RunOptions& options)
    : place_(place), timeout_(options.timeout) {
  // c10d logs each lost connection with a backtrace, and then throws the same.
  if (!from_environment("TORCH_CPP_LOG_LEVEL")) FLAGS_caffe2_log_level = c10::GLOG_FATAL;
  const Endpoint point = meeting_point_of(place, options);
  if (place.rank == 0 && !place.launcher_has_store) {
    store_address_ = address_to_serve(point.host, place);
    join({store_address_, point.port}, listen_at({store_address_, point.port}));
    return;
  }
  for (const auto deadline = after(timeout_); Clock::now() < deadline;
       std::this_thread::sleep_for(kBetweenLooks)) {
    const Descriptor probe = connect_to(point, kSecondsToConnect);
    if (!probe) continue;
    own_address_ = own_end_of(probe).host;
    store_address_ = far_end_of(probe).host;
    join({store_address_, point.port}, Descriptor());
    // The store of the attempt before may still be up for a moment.
    try {
      if (place.launcher_has_store || store_->check({"open"})) return;
    } catch (const std::exception&) {
      store_.reset();
    }
  }
  throw std::runtime_error(
      fmt::format("rank 0 did not join within {} s: rank {} found no run at {}:{}\n"
                  "help: start every host with the same --rendezvous, or raise --timeout",
                  timeout_, place.rank, point.host, point.port));
}

void Meeting::join(const Endpoint& point, Descriptor listener) {
  c10d::TCPStoreOptions settings{.port = point.port,
                                 .isServer = static_cast<bool>(listener),
                                 .waitWorkers = false,
                                 .timeout = std::chrono::milliseconds(std::llround(timeout_ * 1000)),
                                 .useLibUV = false};
  if (listener) settings.masterListenFd = dup(listener.get());
  const auto lasting = c10::make_intrusive<c10d::TCPStore>(point.host, settings);
  std::int64_t attempt = place_.attempt;
  if (place_.launcher_has_store)
    attempt = place_.rank == 0 ? hand_out_attempt(*lasting) : ask_for_attempt(*lasting);
  store_ = c10::make_intrusive<c10d::PrefixStore>(fmt::format("baton/{}", attempt), lasting);
  if (listener) store_->set("open", "");
}

// torchrun's store may outlive an attempt, and its agents each count their own restarts, if at all. So rank 0
// numbers the attempt. It answers each rank under a word of that rank's choice, which no earlier answer can
// have.
std::int64_t Meeting::hand_out_attempt(c10d::Store& lasting) {
  const std::int64_t attempt = lasting.add("baton/attempts", 1);
  std::vector<int> absent(place_.ranks - 1);
  std::iota(absent.begin(), absent.end(), 1);
  for (const auto deadline = after(timeout_); !absent.empty() && !is_late_;
       is_late_ = !absent.empty() && Clock::now() > deadline) {
    std::erase_if(absent, [&](int rank) {
      if (lasting.check({fmt::format("baton/{}/knows/{}", attempt, rank)})) return true;
      if (const std::string asking = fmt::format("baton/asks/{}", rank); lasting.check({asking}))
        lasting.set("baton/answer/" + lasting.get_to_str(asking), std::to_string(attempt));
      return false;
    });
    std::this_thread::sleep_for(kBetweenLooks);
  }
  return attempt;
}

std::int64_t Meeting::ask_for_attempt(c10d::Store& lasting) const {
  const std::string word = std::to_string(lasting.add("baton/questions", 1));
  lasting.set(fmt::format("baton/asks/{}", place_.rank), word);
  for (const auto deadline = after(timeout_); !lasting.check({"baton/answer/" + word});
       std::this_thread::sleep_for(kBetweenLooks)) {
    if (Clock::now() > deadline)
      throw std::runtime_error(fmt::format(
          "rank 0 did not join within {} s\nhelp: see whether it was started, or raise --timeout", timeout_));
  }
  const std::int64_t attempt = std::stoll(lasting.get_to_str("baton/answer/" + word));
  lasting.set(fmt::format("baton/{}/knows/{}", attempt, place_.rank), "");
  return attempt;
}

std::vector<json> Meeting::exchange(const std::string& round, const json& own) {
  std::vector<std::string> keys;
  keys.reserve(place_.ranks);
  for (int rank = 0; rank < place_.ranks; ++rank) keys.push_back(fmt::format("{}/{}", round, rank));
  store_->set(keys[place_.rank], own.dump(-1, ' ', false, json::error_handler_t::replace));
  // The first rank whose patience ends tells the others, so that all name the same ranks.
  for (const auto deadline = after(is_late_ ? kSecondsToConnect : timeout_); !store_->check(keys);
       std::this_thread::sleep_for(kBetweenLooks)) {
    if (Clock::now() < deadline && !store_->check({"given up"})) continue;
    store_->set("given up", "");
    std::vector<int> absent;
    for (int rank = 0; rank < place_.ranks; ++rank) {
      if (!store_->check({keys[rank]})) absent.push_back(rank);
    }
    if (absent.empty()) break;
    disband(place_.ranks - static_cast<int>(absent.size()));
    throw std::runtime_error(
        fmt::format("rank{} {} did not join within {} s\nhelp: see whether {} started, or raise --timeout",
                    absent.size() == 1 ? "" : "s", fmt::join(absent, ", "), timeout_,
                    absent.size() == 1 ? "it was" : "they were"));
  }
  std::vector<json> all;
  for (const std::vector<std::uint8_t>& bytes : store_->multiGet(keys)) all.push_back(json::parse(bytes));
  return all;
}

void Meeting::disband(int present) {
  constexpr double kSecondsToLinger = 2;
  std::int64_t gone = store_->add("gone", 1);
  for (const auto deadline = after(kSecondsToLinger);
       place_.rank == 0 && gone < present && Clock::now() < deadline;) {
    std::this_thread::sleep_for(kBetweenLooks);
    gone = store_->add("gone", 0);
  }
}

}  // namespace baton
