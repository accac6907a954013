#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/error/user_error.h"
#include "runtime/program/types.h"

namespace baton {

using IndexSpan = std::span<const std::int64_t>;

/// Reading a larger file is likely to wait for a disk.
inline constexpr std::int64_t kSurelyCachedBytes = 1 << 30;

/// One named part of the data, with one entry for each sample. Any thread may read it.
class Array {
 public:
  virtual ~Array() = default;

  virtual std::int64_t samples() const = 0;
  /// The first axis is `n`. Where samples differ, each other size is that of the longest.
  virtual TensorType type() const = 0;
  virtual bool is_ragged() const { return false; }
  virtual std::vector<std::int64_t> sizes_of(std::int64_t sample) const;
  /// Such as `line 3 of samples.jsonl`. Empty where the sample's number is all there is to say.
  virtual std::string place_of(std::int64_t /*sample*/) const { return ""; }
  /// A new contiguous tensor. Zeros fill up the samples that are shorter than the longest of them.
  virtual at::Tensor gather(IndexSpan samples) const = 0;
  /// Changes each sample before any resizing of its own.
  using Change = std::function<at::Tensor(const at::Tensor& image, std::int64_t sample)>;
  virtual at::Tensor gather_changed(IndexSpan samples, const Change& change) const;
  /// Tells arrays apart without reading all of a large one.
  virtual std::uint64_t checksum() const = 0;
  /// Of all that is stored for these samples.
  virtual std::uint64_t checksum_of(IndexSpan samples, std::uint64_t seed) const;
  /// Whether gathering decodes, or is likely to wait for a disk.
  virtual bool is_slow() const = 0;
  /// Its bytes are pixels, with 255 for full brightness.
  virtual bool holds_pixels() const { return false; }
};

/// The part of `tensor` at which a smaller one of these sizes would lie.
at::Tensor corner_of(at::Tensor tensor, at::IntArrayRef sizes);

using Arrays = std::map<std::string, std::shared_ptr<const Array>>;

/// Numbers as a file stores them, at any alignment.
struct Stored {
  std::shared_ptr<const char> start;
  c10::ScalarType type = at::kByte;
  std::vector<std::int64_t> sizes;
  /// In elements.
  std::vector<std::int64_t> strides;
  bool big_endian = false;
  bool pixels = false;
  /// Why it cannot be read, as for text. That only matters if the model needs it.
  std::optional<UserError> fault;

  static Stored of(const at::Tensor& contiguous);
};

using StoredArrays = std::map<std::string, Stored>;

/// The samples of all `shards`, which have one type and at least one axis, and differ only in the first size.
/// Unsigned types wider than a byte are read as i64.
std::shared_ptr<const Array> stored_array(std::vector<Stored> shards);

/// Memory for what `packed_bytes` of deflated data claim to hold. Throws a UserError that names `file` if
/// that cannot be true, or would not fit into this machine.
std::shared_ptr<char> room_to_inflate(std::int64_t bytes, std::int64_t packed_bytes, const std::string& file);

}  // namespace baton
