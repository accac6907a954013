#include "runtime/app/supervisor/signals.h"

#include <array>
#include <atomic>
#include <csignal>

namespace baton {
namespace {

// A closed terminal sends SIGHUP, and schedulers announce the end of a job's time with the last four.
constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};

std::atomic<bool> requested = false;
std::atomic<int> interrupts = 0;

void note_signal(int number) {
  requested = true;
  if (number == SIGINT) ++interrupts;
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : kStopSignals) {
    // A shell starts its background jobs deaf to Ctrl-C, and nohup to SIGHUP, and they must stay so.
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  block_stop_signals(false);
}

void block_stop_signals(bool blocked) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kStopSignals) sigaddset(&signals, number);
  pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &signals, nullptr);
}

bool stop_is_requested() { return requested; }

bool stop_is_urgent() { return interrupts > 1; }

}  // namespace baton
