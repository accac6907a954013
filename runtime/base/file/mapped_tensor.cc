#include "runtime/base/file/mapped_tensor.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

namespace baton {

std::int64_t MappedTensor::elements() const { return c10::multiply_integers(sizes); }

void MappedTensor::read(std::int64_t first, const at::Tensor& into) const {
  if (first < 0 || into.numel() > elements() - first) throw std::logic_error("a read beyond a tensor's end");
  const bool direct = into.is_cpu() && into.scalar_type() == dtype;
  for_each_piece(into.numel(), [&](std::int64_t done, std::int64_t count) {
    const at::Tensor piece = direct ? into.narrow(0, done, count) : at::empty({count}, dtype);
    const char* from = start.get() + ((first + done) * piece.itemsize());
    std::copy_n(from, piece.nbytes(), static_cast<char*>(piece.mutable_data_ptr()));
    const std::size_t into_page = reinterpret_cast<std::uintptr_t>(from) % sysconf(_SC_PAGESIZE);
    madvise(const_cast<char*>(from - into_page), into_page + piece.nbytes(), MADV_DONTNEED);
    if (!direct) into.narrow(0, done, count).copy_(piece);
  });
}

at::Tensor MappedTensor::read(std::int64_t first, std::int64_t count) const {
  const at::Tensor elements = at::empty({count}, dtype);
  read(first, elements);
  return elements;
}

std::optional<std::int64_t> bytes_of(const std::vector<std::int64_t>& sizes, c10::ScalarType type) {
  // Strides are products of sizes too, so an empty axis does not excuse the others.
  auto extent = static_cast<std::int64_t>(c10::elementSize(type));
  for (const std::int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(extent, std::max<std::int64_t>(size, 1), &extent))
      return std::nullopt;
  }
  return std::ranges::count(sizes, 0) > 0 ? 0 : extent;
}

void for_each_piece(std::int64_t elements,
                    const std::function<void(std::int64_t first, std::int64_t count)>& visit) {
  constexpr std::int64_t kElementsAtOnce = 1 << 20;
  for (std::int64_t first = 0; first < elements; first += kElementsAtOnce)
    visit(first, std::min(kElementsAtOnce, elements - first));
}

}  // namespace baton
