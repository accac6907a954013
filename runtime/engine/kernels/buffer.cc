#include "runtime/engine/kernels/buffer.h"

#include <c10/core/CPUAllocator.h>
#include <mimalloc.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>

namespace baton {
namespace {

void* take(std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t large = 256 << 10;
  // A large block starts on a page anyway. Asked to align it, mimalloc takes the next size class, which is an
  // eighth more for a power of two.
  void* data = bytes >= large ? mi_malloc(bytes) : mi_malloc_aligned(bytes, cache_line);
  if (data == nullptr)
    throw std::runtime_error("out of memory: cannot allocate " + std::to_string(bytes) + " bytes");
  return data;
}

std::atomic<std::int64_t> tensor_bytes = 0;
std::atomic<std::int64_t> peak_bytes = 0;

void release_tensor(void* data) {
  tensor_bytes -= static_cast<std::int64_t>(mi_usable_size(data));
  mi_free(data);
}

class PooledAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = bytes == 0 ? nullptr : take(bytes);
    const std::int64_t held = tensor_bytes += static_cast<std::int64_t>(mi_usable_size(data));
    if (held > peak_bytes) peak_bytes = held;
    return {data, data, &release_tensor, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release_tensor; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

Buffer::Buffer(std::int64_t elements) : data_(static_cast<float*>(take(elements * sizeof(float)))) {}

Buffer Buffer::zeros(std::int64_t elements) {
  Buffer buffer(elements);
  std::fill_n(buffer.data(), elements, 0.0F);
  return buffer;
}

void Buffer::Release::operator()(float* data) const { mi_free(data); }

std::int64_t peak_pooled_bytes() { return peak_bytes; }

void pool_tensor_memory() {
  static std::once_flag once;
  std::call_once(once, [] {
    mi_option_set(mi_option_purge_delay, -1);
    // Never destroyed, since tensors may outlive static objects.
    c10::SetCPUAllocator(new PooledAllocator, 1);
  });
}

}  // namespace baton
