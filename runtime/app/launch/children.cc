#include "runtime/app/launch/children.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <ranges>
#include <stdexcept>
#include <string_view>

#include "runtime/app/supervisor/signals.h"

namespace baton {
namespace {

constexpr double kLongestSuspension = 2;
constexpr int kCannotExecute = 127;

/// All that `execve` needs, made beforehand since a forked child of a process with threads must not allocate.
class Execution {
 public:
  explicit Execution(const RankCommand& command) : words_(command.words), descriptors_(command.descriptors) {
    const std::filesystem::path runner =
        std::filesystem::read_symlink("/proc/self/exe").parent_path() / "baton-run";
    if (access(runner.c_str(), X_OK) != 0) throw_system_error("cannot start " + runner.string());
    words_.insert(words_.begin(), runner.string());
    std::map<std::string, std::string> own = command.variables;
    for (const auto& [name, descriptor] : descriptors_) own[name] = std::to_string(descriptor);
    for (const auto& [name, value] : own) variables_.push_back(fmt::format("{}={}", name, value));
    for (char** entry = environ; *entry != nullptr; ++entry) {
      if (!own.contains(std::string(*entry, std::strcspn(*entry, "=")))) variables_.emplace_back(*entry);
    }
    word_list_ = list_of(words_);
    variable_list_ = list_of(variables_);
    std::fflush(nullptr);
  }

  void execute() const {
    for (const int descriptor : std::views::values(descriptors_)) fcntl(descriptor, F_SETFD, 0);
    execve(word_list_.front(), word_list_.data(), variable_list_.data());
  }

 private:
  static std::vector<char*> list_of(std::vector<std::string>& texts) {
    std::vector<char*> list;
    list.reserve(texts.size() + 1);
    for (std::string& text : texts) list.push_back(text.data());
    list.push_back(nullptr);
    return list;
  }

  std::vector<std::string> words_;
  std::vector<std::string> variables_;
  std::map<std::string, int> descriptors_;
  std::vector<char*> word_list_;
  std::vector<char*> variable_list_;
};

std::string describe_kill(int number) {
  if (number == SIGKILL)
    return "was killed by SIGKILL, which is also how Linux ends a process when memory runs out";
  return fmt::format("was killed by signal {} ({})", number, strsignal(number));
}

}  // namespace

int exit_status_of(Ending ending) {
  if (ending == Ending::finished) return 0;
  return ending == Ending::refused ? 2 : 1;
}

void become(const RankCommand& command) {
  Execution(command).execute();
  throw_system_error("cannot start baton-run");
}

Children::~Children() { end_all(); }

void Children::end_all() {
  signal_all(SIGKILL);
  for (const Child& child : std::views::values(running_)) waitpid(child.process, nullptr, 0);
  running_.clear();
}

void Children::start(int rank, const RankCommand& command) {
  const Execution execution(command);
  // An ignored SIGCHLD, which is inherited, would leave nothing to wait for.
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t process = fork();
  if (process < 0) throw_system_error(fmt::format("cannot start rank {}", rank));
  if (process == 0) {
    // A request to stop then waits until the rank can act on it.
    block_stop_signals(true);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent) execution.execute();
    _exit(kCannotExecute);
  }
  running_[rank] = {.process = process};
}

std::vector<Children::Loss> Children::losses() {
  const double elapsed = clock_.lap();
  std::vector<Loss> found;
  for (auto& [rank, child] : running_) {
    int status = 0;
    if (waitpid(child.process, &status, WNOHANG | WUNTRACED | WCONTINUED) <= 0) {
      if (!child.suspended_seconds) continue;
      *child.suspended_seconds += elapsed;
      if (*child.suspended_seconds < kLongestSuspension) continue;
      kill(child.process, SIGKILL);
      waitpid(child.process, nullptr, 0);
      found.push_back({rank, "was suspended, as by SIGSTOP, and not continued"});
    } else if (WIFEXITED(status)) {
      found.push_back({rank, fmt::format("ended with status {}", WEXITSTATUS(status)), WEXITSTATUS(status)});
    } else if (WIFSIGNALED(status)) {
      found.push_back({rank, describe_kill(WTERMSIG(status))});
    } else {
      child.suspended_seconds = WIFSTOPPED(status) ? std::optional(0.0) : std::nullopt;
    }
  }
  for (const Loss& loss : found) running_.erase(loss.rank);
  return found;
}

void Children::signal_all(int number) const {
  for (const Child& child : std::views::values(running_)) kill(child.process, number);
}

}  // namespace baton
