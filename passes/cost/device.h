#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace baton {

/// The speed of what one rank runs on, and of its links to other ranks.
struct DeviceDescription {
  /// Of a large float32 matrix multiply.
  double flops_per_second = 0;
  /// A multiply with one side this short runs at half that rate.
  double half_rate_side = 0;
  double bytes_per_second = 0;
  /// What even the smallest operation takes.
  double operation_seconds = 0;
  double link_seconds = 0;
  double link_bytes_per_second = 0;

  double message_seconds(std::int64_t bytes) const;
  /// Of a ring all-reduce.
  double all_reduce_seconds(std::int64_t bytes, int ranks) const;
};

/// For "cpu", one core with shared memory between ranks. For "cuda", a data-centre GPU.
DeviceDescription default_description(const std::string& device);

/// Keys that the file leaves out keep the values of `defaults`.
DeviceDescription read_description(const std::filesystem::path& path, DeviceDescription defaults);

}  // namespace baton
