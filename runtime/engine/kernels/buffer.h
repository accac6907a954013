#pragma once

#include <cstdint>
#include <memory>

namespace baton {

/// Uninitialised floats that start on a cache line, from the pool of tensor memory.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::int64_t elements);
  static Buffer zeros(std::int64_t elements);

  float* data() const { return data_.get(); }

 private:
  struct Release {
    void operator()(float* data) const;
  };

  std::unique_ptr<float, Release> data_;
};

/// Makes LibTorch take CPU tensors from a pool of huge pages that keeps what is freed, so that a steady step
/// asks the system for no memory and meets no page fault.
void pool_tensor_memory();
/// The most that tensors have taken from that pool at once.
std::int64_t peak_pooled_bytes();

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t unit) { return (count + unit - 1) / unit; }
constexpr std::int64_t round_up(std::int64_t count, std::int64_t unit) {
  return divide_up(count, unit) * unit;
}

}  // namespace baton
