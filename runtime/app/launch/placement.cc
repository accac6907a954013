#include "runtime/app/launch/placement.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  bool has(const std::string& name) const { return environment_(name).has_value(); }
  std::string text(const std::string& name) const { return environment_(name).value_or(""); }

  std::int64_t number(const std::string& name, std::int64_t absent = 0) const {
    if (!has(name)) return absent;
    const std::string value = text(name);
    std::int64_t result = -1;
    const char* end = value.data() + value.size();
    if (std::from_chars(value.data(), end, result).ptr != end || result < 0) {
      throw UserError(fmt::format("the environment variable {} is '{}'", name, value),
                      "set it to a number, or unset it");
    }
    return result;
  }

  Placement placement(const char* launcher, const char* rank, const char* ranks,
                      const char* local_rank) const {
    Placement result{launcher, static_cast<int>(number(rank)), static_cast<int>(number(ranks)),
                     static_cast<int>(number(local_rank))};
    if (result.rank < 0 || result.rank >= result.ranks) {
      throw UserError(fmt::format("{} is {}, but {} is {}", rank, text(rank), ranks, text(ranks)),
                      "number the ranks from 0");
    }
    return result;
  }

  /// MASTER_ADDR and MASTER_PORT where they are set. Otherwise jobs that share a host get ports by their
  /// names.
  Endpoint meeting_point(const std::string& host, const std::string& job) const {
    constexpr unsigned kFirstPort = 20000;
    constexpr unsigned kPorts = 10000;
    unsigned hash = 0;
    for (const unsigned char letter : job) hash = ((hash * 31) + letter) % kPorts;
    return {environment_("MASTER_ADDR").value_or(host),
            static_cast<std::uint16_t>(number("MASTER_PORT", kFirstPort + hash))};
  }

 private:
  const Environment& environment_;
};

}  // namespace

std::optional<std::string> from_environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

std::optional<Placement> find_placement(const Environment& environment) {
  const Variables variables(environment);
  Placement place;
  if (variables.has("BATON_RANK")) {
    place = variables.placement("baton", "BATON_RANK", "BATON_RANKS", "BATON_LOCAL_RANK");
    place.attempt = static_cast<int>(variables.number("BATON_ATTEMPT"));
  } else if (variables.has("RANK") && variables.has("WORLD_SIZE")) {
    place = variables.placement("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK");
    place.on_one_host = variables.number("LOCAL_WORLD_SIZE") == place.ranks;
    place.meeting_point = variables.meeting_point("", "");
    place.launcher_has_store = variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  } else if (variables.has("OMPI_COMM_WORLD_RANK")) {
    place = variables.placement("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                "OMPI_COMM_WORLD_LOCAL_RANK");
    place.on_one_host = variables.number("OMPI_COMM_WORLD_LOCAL_SIZE") == place.ranks;
    place.meeting_point = variables.meeting_point("", variables.text("PMIX_NAMESPACE"));
  } else if (variables.has("PMI_RANK") && variables.has("MPI_LOCALRANKID")) {
    // MPICH and Intel MPI. srun sets PMI_RANK too, but no local rank of this name.
    place = variables.placement("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID");
    place.on_one_host = variables.number("MPI_LOCALNRANKS") == place.ranks;
    place.meeting_point = variables.meeting_point("", variables.text("SLURM_JOB_ID"));
  } else if (variables.has("SLURM_PROCID") && variables.has("SLURM_STEP_NODELIST")) {
    // A batch script has SLURM_PROCID too, but it is no step. A step of one task may be a shell, in which
    // Baton is started plainly, and it comes to the same for a model of one rank.
    place = variables.placement("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID");
    if (place.ranks == 1) return std::nullopt;
    place.on_one_host = variables.number("SLURM_STEP_NUM_NODES") == 1;
    if (!place.on_one_host) place.other_host = last_host_of(variables.text("SLURM_STEP_NODELIST"));
    place.meeting_point =
        variables.meeting_point(first_host_of(variables.text("SLURM_STEP_NODELIST")),
                                variables.text("SLURM_JOB_ID") + "." + variables.text("SLURM_STEP_ID"));
  } else {
    return std::nullopt;
  }
  return place;
}

void check_ranks_of_one_host(int ranks) {
  constexpr int kMostRanks = 1024;
  if (ranks > kMostRanks) {
    throw UserError(
        fmt::format("{} ranks are more than the {} that one host runs", ranks, kMostRanks),
        "pass fewer --replicas, --stages, --tensor-parallel or --devices, or run on more --nodes");
  }
  // LLVM's OpenMP keeps a page there for each process. A folder without a limit has no capacity.
  constexpr std::uintmax_t kPage = 4096;
  std::error_code absent;
  const std::filesystem::space_info room = std::filesystem::space("/dev/shm", absent);
  if (!absent && room.capacity > 0 && room.available < kPage * ranks) {
    throw UserError("/dev/shm is full, and each rank needs a page of it",
                    "free a little of /dev/shm, or make it larger, as with Docker's --shm-size");
  }
}

std::string first_host_of(const std::string& list) {
  std::string host;
  bool in_brackets = false;
  bool past_first = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_brackets = letter == '[';
      past_first = false;
    } else if (in_brackets && (letter == ',' || letter == '-')) {
      past_first = true;
    } else if (letter == ',') {
      break;
    } else if (!past_first) {
      host += letter;
    }
  }
  return host;
}

std::string last_host_of(const std::string& list) {
  std::string host;
  std::optional<std::size_t> before_brackets;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      before_brackets = letter == '[' ? std::optional(host.size()) : std::nullopt;
    } else if (letter == ',' || (before_brackets && letter == '-')) {
      host.resize(before_brackets.value_or(0));
    } else {
      host += letter;
    }
  }
  return host;
}

}  // namespace baton
