#include "runtime/app/supervisor/channel.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace baton {
namespace {

constexpr std::uint32_t kLongestText = 1 << 20;

struct Header {
  std::int64_t number;
  std::uint32_t length;
  std::uint16_t kind;
  std::uint16_t ending;
};

}  // namespace

void Channel::send(const Note& note) {
  if (!socket_) return;
  const Header header{note.number,
                      static_cast<std::uint32_t>(std::min<std::size_t>(note.text.size(), kLongestText)),
                      static_cast<std::uint16_t>(note.kind), static_cast<std::uint16_t>(note.ending)};
  outgoing_.append(reinterpret_cast<const char*>(&header), sizeof(header))
      .append(note.text, 0, header.length);
  const ssize_t sent = ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0) outgoing_.erase(0, sent);
}

std::optional<Note> Channel::receive() {
  while (socket_) {
    if (Header header{}; incoming_.size() >= sizeof(header)) {
      std::memcpy(&header, incoming_.data(), sizeof(header));
      if (header.length > kLongestText || header.ending > static_cast<std::uint16_t>(Ending::broken)) break;
      if (incoming_.size() >= sizeof(header) + header.length) {
        Note note{static_cast<Note::Kind>(header.kind), header.number,
                  incoming_.substr(sizeof(header), header.length), static_cast<Ending>(header.ending)};
        incoming_.erase(0, sizeof(header) + header.length);
        return note;
      }
    }
    std::array<char, 4096> bytes{};
    const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count <= 0) break;
    incoming_.append(bytes.data(), count);
  }
  socket_ = Descriptor();
  return std::nullopt;
}

double AwakeClock::lap() {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(last_, now);
  return std::min<std::chrono::duration<double>>(elapsed, 3 * kPulseInterval).count();
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_system_error("cannot make a socket");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace baton
