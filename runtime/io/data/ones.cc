#include "runtime/io/data/ones.h"

#include <ATen/ATen.h>

namespace baton {
namespace {

class Ones final : public Array {
 public:
  explicit Ones(std::shared_ptr<const Array> like) : like_(std::move(like)) {}

  std::int64_t samples() const override { return like_->samples(); }
  TensorType type() const override { return like_->type().as(DType::i64); }
  bool is_ragged() const override { return like_->is_ragged(); }
  std::vector<std::int64_t> sizes_of(std::int64_t sample) const override { return like_->sizes_of(sample); }
  std::string place_of(std::int64_t sample) const override { return like_->place_of(sample); }
  std::uint64_t checksum() const override { return 1; }
  bool is_slow() const override { return like_->is_slow(); }

  at::Tensor gather(IndexSpan samples) const override {
    at::Tensor ones = at::zeros_like(like_->gather(samples), at::kLong);
    if (!is_ragged()) return ones.fill_(1);
    for (std::int64_t place = 0; place < std::ssize(samples); ++place)
      corner_of(ones[place], sizes_of(samples[place])).fill_(1);
    return ones;
  }

 private:
  std::shared_ptr<const Array> like_;
};

}  // namespace

std::shared_ptr<const Array> ones_like(std::shared_ptr<const Array> like) {
  return std::make_shared<Ones>(std::move(like));
}

}  // namespace baton
