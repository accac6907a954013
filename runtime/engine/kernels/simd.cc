#include "runtime/engine/kernels/simd.h"

#include <cstdlib>
#include <string_view>

namespace baton::simd {
namespace {

InstructionSet detect() {
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = variable != nullptr ? variable : "";
  if (limit == "default" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return InstructionSet::baseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 && limit != "avx2" ? InstructionSet::avx512 : InstructionSet::avx2;
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet detected = detect();
  return detected;
}

bool multiplies_bf16() {
  return instruction_set() == InstructionSet::avx512 && __builtin_cpu_supports("avx512bf16");
}

}  // namespace baton::simd
