#include "runtime/io/data/whole_checksum.h"

#include <xxhash.h>

#include <algorithm>
#include <numeric>

namespace baton {

std::uint64_t Array::checksum_of(IndexSpan samples, std::uint64_t seed) const {
  const auto add = [&](const at::Tensor& values) {
    seed = XXH3_64bits_withSeed(values.const_data_ptr(), values.nbytes(), seed);
  };
  if (!is_ragged()) {
    add(gather(samples));
    return seed;
  }
  // One at a time, since padding would hide where a sample ends.
  for (const std::int64_t& sample : samples) add(gather({&sample, 1}));
  return seed;
}

std::optional<std::uint64_t> whole_checksum(const Dataset& data, const Program& program,
                                            const std::stop_token& stop) {
  // Checkpoints store the result, which depends on this number.
  constexpr std::int64_t kElementsAtOnce = 1 << 16;
  std::uint64_t sum = 0;
  for (const Input& input : program.inputs) {
    const Array& array = data.array(input.name);
    const std::int64_t count = 1 + (kElementsAtOnce / array.type().elements(1));
    std::uint64_t hash = XXH3_64bits(input.name.data(), input.name.size());
    std::vector<std::int64_t> samples;
    for (std::int64_t first = 0; first < array.samples(); first += count) {
      if (stop.stop_requested()) return std::nullopt;
      samples.resize(std::min(count, array.samples() - first));
      std::iota(samples.begin(), samples.end(), first);
      hash = array.checksum_of(samples, hash);
    }
    sum += hash;
  }
  return sum;
}

}  // namespace baton
