#include "runtime/io/data/array.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>

#include "runtime/base/error/user_error.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

/// Copies what lies at `from` along the axes from `axis` on, and returns the end of the copy.
char* copy_strided(const Stored& stored, std::size_t axis, const char* from, char* to) {
  const auto width = static_cast<std::int64_t>(c10::elementSize(stored.type));
  if (axis == stored.sizes.size()) return std::copy_n(from, width, to);
  for (std::int64_t index = 0; index < stored.sizes[axis]; ++index) {
    to = copy_strided(stored, axis + 1, from + (index * stored.strides[axis] * width), to);
  }
  return to;
}

class StoredArray final : public Array {
 public:
  explicit StoredArray(std::vector<Stored> shards) : shards_(std::move(shards)) {
    for (const Stored& shard : shards_) {
      starts_.push_back(starts_.back() + shard.sizes[0]);
      dense_samples_.push_back(at::geometry_is_contiguous(at::IntArrayRef(shard.sizes).slice(1),
                                                          at::IntArrayRef(shard.strides).slice(1)));
    }
    sample_bytes_ = c10::multiply_integers(at::IntArrayRef(first().sizes).slice(1)) * width();
  }

  std::int64_t samples() const override { return starts_.back(); }

  TensorType type() const override {
    TensorType type = TensorType::fixed(from_torch(first().type).value_or(DType::i64), first().sizes);
    type.shape[0] = {.per_sample = 1};
    return type;
  }

  at::Tensor gather(IndexSpan samples) const override {
    at::DimVector sizes(at::IntArrayRef(first().sizes));
    sizes[0] = std::ssize(samples);
    const at::Tensor batch(at::detail::empty_cpu(sizes, first().type));
    auto* to = static_cast<char*>(batch.mutable_data_ptr());
    for (const std::int64_t sample : samples) to = copy_sample(sample, to);
    if (first().type == at::kBool) return batch.view(at::kByte).ne(0);
    return from_torch(first().type) ? batch : batch.to(at::kLong);
  }

  std::uint64_t checksum() const override {
    constexpr std::int64_t kMostSampledBytes = 16 << 20;
    const std::int64_t stride =
        1 + (samples() / std::max<std::int64_t>(1, kMostSampledBytes / (sample_bytes_ + 1)));
    std::string bytes(sample_bytes_, '\0');
    std::uint64_t hash = samples();
    for (std::int64_t sample = 0; sample < samples(); sample += stride) {
      copy_sample(sample, bytes.data());
      hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
    }
    return hash;
  }

  bool is_slow() const override {
    return sample_bytes_ > kSurelyCachedBytes / std::max<std::int64_t>(1, samples());
  }

  bool holds_pixels() const override { return first().pixels; }

 private:
  const Stored& first() const { return shards_.front(); }
  std::int64_t width() const { return static_cast<std::int64_t>(c10::elementSize(first().type)); }

  char* copy_sample(std::int64_t sample, char* to) const {
    const std::size_t index = std::ranges::upper_bound(starts_, sample) - starts_.begin() - 1;
    const Stored& shard = shards_.at(index);
    const char* from = shard.start.get() + ((sample - starts_[index]) * shard.strides[0] * width());
    char* end =
        dense_samples_[index] ? std::copy_n(from, sample_bytes_, to) : copy_strided(shard, 1, from, to);
    if (!shard.big_endian) return end;
    const std::int64_t number = c10::isComplexType(shard.type) ? width() / 2 : width();
    for (; to != end; to += number) std::reverse(to, to + number);
    return end;
  }

  std::vector<Stored> shards_;
  std::vector<bool> dense_samples_;
  /// The first sample of each shard, and then the number of samples.
  std::vector<std::int64_t> starts_ = {0};
  std::int64_t sample_bytes_ = 0;
};

}  // namespace

std::vector<std::int64_t> Array::sizes_of(std::int64_t /*sample*/) const {
  const std::vector<std::int64_t> sizes = type().sizes(1);
  return {sizes.begin() + 1, sizes.end()};
}

at::Tensor corner_of(at::Tensor tensor, at::IntArrayRef sizes) {
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) tensor = tensor.slice(axis, 0, sizes[axis]);
  return tensor;
}

at::Tensor Array::gather_changed(IndexSpan samples, const Change& change) const {
  std::vector<at::Tensor> changed = gather(samples).unbind();
  for (std::size_t place = 0; place < samples.size(); ++place)
    changed[place] = change(changed[place], samples[place]);
  return at::stack(changed);
}

Stored Stored::of(const at::Tensor& contiguous) {
  return {.start = {std::make_shared<at::Tensor>(contiguous),
                    static_cast<const char*>(contiguous.const_data_ptr())},
          .type = contiguous.scalar_type(),
          .sizes = contiguous.sizes().vec(),
          .strides = contiguous.strides().vec()};
}

std::shared_ptr<const Array> stored_array(std::vector<Stored> shards) {
  return std::make_shared<StoredArray>(std::move(shards));
}

std::shared_ptr<char> room_to_inflate(std::int64_t bytes, std::int64_t packed_bytes,
                                      const std::string& file) {
  constexpr std::int64_t kBestDeflateRatio = 1032;
  if (bytes < 0 || bytes / kBestDeflateRatio > packed_bytes) {
    throw UserError(
        fmt::format("{} is damaged: it is too short for the {} bytes that it claims", file, bytes),
        "copy it again");
  }
  if (bytes / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) / 2) {
    throw UserError(
        fmt::format("{} unpacks to {} bytes, more than half of this machine's memory", file, bytes),
        "store it uncompressed, so that it can be mapped");
  }
  return {new char[bytes], [](const char* room) { delete[] room; }};
}

}  // namespace baton
