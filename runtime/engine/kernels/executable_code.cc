#include "runtime/engine/kernels/executable_code.h"

#include <sys/mman.h>

#include <algorithm>

#include "runtime/engine/kernels/simd.h"

namespace baton {

std::shared_ptr<char> executable_copy(const MachineCode& code) {
  const auto needed =
      code.needs == InstructionSet::avx512 ? simd::InstructionSet::avx512 : simd::InstructionSet::avx2;
  if (code.bytes.empty() || simd::instruction_set() < needed) return nullptr;
  const std::size_t size = code.bytes.size();
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  const std::shared_ptr<char> copy(static_cast<char*>(memory),
                                   [size](char* mapped) { munmap(mapped, size); });
  std::ranges::copy(code.bytes, copy.get());
  return mprotect(memory, size, PROT_READ | PROT_EXEC) == 0 ? copy : nullptr;
}

}  // namespace baton
