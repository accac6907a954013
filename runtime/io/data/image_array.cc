#include "runtime/io/data/image_array.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <xxhash.h>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/io/data/image.h"
#include "runtime/io/data/transforms.h"

namespace baton {
namespace {

class ImageArray final : public Array {
 public:
  ImageArray(ImageList list, const DataOptions& options)
      : list_(std::move(list)),
        resize_(options.resize),
        grey_(options.grey),
        sizes_(load(0, nullptr).sizes().vec()) {}

  std::int64_t samples() const override { return std::ssize(list_.name_ends); }

  TensorType type() const override {
    TensorType type = TensorType::fixed(DType::u8, sizes_);
    type.shape.insert(type.shape.begin(), {.per_sample = 1});
    return type;
  }

  at::Tensor gather(IndexSpan samples) const override { return gather_changed(samples, nullptr); }

  at::Tensor gather_changed(IndexSpan samples, const Change& change) const override {
    const at::Tensor batch = at::empty(type().sizes(std::ssize(samples)), at::kByte);
    for (std::int64_t place = 0; place < std::ssize(samples); ++place) {
      const at::Tensor image = load(samples[place], change);
      if (!image.sizes().equals(sizes_)) {
        throw UserError(fmt::format("the image of row {}, {}, has {} x {} pixels, but the first has {} x {}",
                                    samples[place], list_.path_of(samples[place]).string(), image.size(2),
                                    image.size(1), sizes_[2], sizes_[1]),
                        "pass --resize SIDE or --resize HEIGHT,WIDTH");
      }
      batch[place].copy_(image);
    }
    return batch;
  }

  std::uint64_t checksum() const override {
    constexpr std::int64_t kMostSampled = 32;
    std::uint64_t hash = XXH3_64bits(list_.names.data(), list_.names.size());
    for (std::int64_t sample = 0; sample < samples(); sample += 1 + (samples() / kMostSampled)) {
      const std::string bytes = bytes_of(sample);
      hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
    }
    return hash;
  }

  std::uint64_t checksum_of(IndexSpan samples, std::uint64_t seed) const override {
    for (const std::int64_t sample : samples) {
      const std::string bytes = bytes_of(sample);
      seed = XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
    }
    return seed;
  }

  bool is_slow() const override { return true; }
  bool holds_pixels() const override { return true; }

 private:
  UserError failure(std::int64_t sample, const std::exception& error) const {
    return {fmt::format("cannot read the image of row {}, {}: {}", sample, list_.path_of(sample).string(),
                        message_of(error)),
            "replace or remove that file; rows count from 0"};
  }

  std::string bytes_of(std::int64_t sample) const {
    constexpr std::uint64_t kLargestFile = 1 << 30;
    try {
      const InputFile file(list_.path_of(sample), "");
      if (file.size() > kLargestFile) throw std::invalid_argument("it is larger than 1 GiB");
      std::string bytes(file.size(), '\0');
      file.read(0, bytes);
      return bytes;
    } catch (const std::exception& error) {
      throw failure(sample, error);
    }
  }

  at::Tensor decode(std::int64_t sample) const {
    const std::string bytes = bytes_of(sample);
    try {
      return decode_image(bytes);
    } catch (const std::exception& error) {
      throw failure(sample, error);
    }
  }

  at::Tensor load(std::int64_t sample, const Change& change) const {
    at::Tensor image =
        resized((change ? change(decode(sample), sample) : decode(sample)).unsqueeze(0), resize_)[0];
    if (!grey_) return image;
    // The weights of ITU-R BT.601, as Pillow takes them.
    return (image * at::tensor({0.299F, 0.587F, 0.114F}).view({3, 1, 1})).sum(0, true).round_().to(at::kByte);
  }

  ImageList list_;
  std::vector<std::int64_t> resize_;
  bool grey_;
  std::vector<std::int64_t> sizes_;
};

}  // namespace

std::shared_ptr<const Array> image_array(ImageList list, const DataOptions& options) {
  return std::make_shared<ImageArray>(std::move(list), options);
}

}  // namespace baton
