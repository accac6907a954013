#include "runtime/app/training/line.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using nlohmann::json;

[[noreturn]] void caller_is_gone() {
  throw UserError("the program that started the run has ended",
                  "start it again with that folder as out, and resume");
}

}  // namespace

Line::Line(const std::filesystem::path& address, const json& greeting)
    : socket_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) {
  sockaddr_un name{.sun_family = AF_UNIX};
  address.string().copy(name.sun_path, sizeof name.sun_path - 1);
  if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0)
    throw_system_error("cannot reach --caller " + address.string());
  ucred caller{};
  socklen_t size = sizeof caller;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size);
  process_ = Descriptor(static_cast<int>(syscall(SYS_pidfd_open, caller.pid, 0)));
  if (!process_ && errno == ESRCH) caller_is_gone();
  say(greeting);
}

bool Line::try_to_say(const json& message) const {
  const std::string text = message.dump(-1, ' ', false, json::error_handler_t::replace);
  return socket_ && TEMP_FAILURE_RETRY(send(socket_.get(), text.data(), text.size(), MSG_NOSIGNAL)) >= 0;
}

void Line::say(const json& message) const {
  if (!try_to_say(message)) caller_is_gone();
}

bool Line::awaits(int milliseconds) const {
  std::array events = {pollfd{.fd = socket_.get(), .events = POLLIN},
                       pollfd{.fd = process_.get(), .events = POLLIN}};
  TEMP_FAILURE_RETRY(poll(events.data(), events.size(), milliseconds));
  if (events[1].revents != 0) caller_is_gone();
  return events[0].revents != 0;
}

json Line::hear() const {
  std::string text;
  std::array<char, 1 << 12> packet{};
  while (!text.ends_with('\n')) {
    awaits(-1);
    const auto size = TEMP_FAILURE_RETRY(recv(socket_.get(), packet.data(), packet.size(), 0));
    if (size <= 0) caller_is_gone();
    text.append(packet.data(), size);
  }
  return json::parse(text);
}

}  // namespace baton
