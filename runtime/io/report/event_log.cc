#include "runtime/io/report/event_log.h"

#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <bit>
#include <chrono>

namespace baton {
namespace {

// The few fields of TensorBoard's Event message that scalars need. Protobuf itself would double the runtime's
// size.
constexpr unsigned kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
constexpr unsigned kSummaryValue = 1, kValueTag = 1, kSimpleValue = 2, kSessionStatus = 1, kStatusStart = 1;

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string field(unsigned number, std::uint64_t value) { return varint(number << 3U) + varint(value); }
std::string field(unsigned number, double value) { return varint((number << 3U) | 1U) + bytes_of(value); }
std::string field(unsigned number, float value) { return varint((number << 3U) | 5U) + bytes_of(value); }
std::string field(unsigned number, const std::string& value) {
  return varint((number << 3U) | 2U) + varint(value.size()) + value;
}

std::string with_checksum(const std::string& bytes) {
  constexpr std::uint32_t kMask = 0xA282EAD8;
  return bytes + bytes_of<std::uint32_t>(std::rotr(crc32c::Crc32c(bytes), 15) + kMask);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

EventLog::EventLog(const std::filesystem::path& folder, std::int64_t first_step)
    : path_((folder / fmt::format("events.out.tfevents.{:.6f}.baton", seconds_now())).string()) {
  std::filesystem::create_directories(folder);
  file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_) throw_system_error("cannot write " + path_);
  write_event(0, field(kFileVersion, "brain.Event:2"));
  write_event(first_step, field(kSessionLog, field(kSessionStatus, std::uint64_t{kStatusStart})));
}

void EventLog::record(std::int64_t step, const NamedNumbers& scalars) const {
  std::string summary;
  for (const auto& [tag, number] : scalars) {
    summary += field(kSummaryValue, field(kValueTag, tag) + field(kSimpleValue, static_cast<float>(number)));
  }
  write_event(step, field(kSummary, summary));
}

void EventLog::write_event(std::int64_t step, const std::string& contents) const {
  const std::string event =
      field(kWallTime, seconds_now()) + field(kStep, static_cast<std::uint64_t>(step)) + contents;
  file_.write(with_checksum(bytes_of<std::uint64_t>(event.size())) + with_checksum(event), path_);
}

}  // namespace baton
