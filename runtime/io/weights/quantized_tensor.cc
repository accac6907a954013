#include "runtime/io/weights/quantized_tensor.h"

#include <ATen/ceil_div.h>

#include <algorithm>

namespace baton {
namespace {

std::vector<std::uint8_t> codes_of(const QuantizedTensor& tensor, std::int64_t first, std::int64_t count) {
  const std::int64_t per_byte = tensor.quantization.has_4_bits() ? 2 : 1;
  const std::int64_t skipped = first % per_byte;
  const at::Tensor stored = tensor.codes.read(first / per_byte, at::ceil_div(skipped + count, per_byte));
  const std::span bytes(stored.const_data_ptr<std::uint8_t>(), stored.numel());
  if (per_byte == 1) return {bytes.begin(), bytes.end()};
  // MXFP4 has the earlier code in the lower half.
  const int shift = tensor.quantization.format == QuantizedFormat::mxfp4 ? 0 : 4;
  std::vector<std::uint8_t> codes(2 * bytes.size());
  std::uint8_t* to = codes.data();
  for (const std::uint8_t byte : bytes) {
    *to++ = (byte >> shift) & 15;
    *to++ = (byte >> (4 - shift)) & 15;
  }
  codes.erase(codes.begin(), codes.begin() + skipped);
  codes.resize(count);
  return codes;
}

/// In the order of the codes.
at::Tensor decoded(const QuantizedTensor& tensor, std::int64_t first, std::int64_t count) {
  const std::int64_t group = tensor.quantization.group;
  const std::int64_t skipped = first % group;
  return decode(tensor.quantization,
                tensor.groups(group, first / group, at::ceil_div(skipped + count, group)))
      .narrow(0, skipped, count);
}

}  // namespace

Groups QuantizedTensor::groups(std::int64_t size, std::int64_t first, std::int64_t count) const {
  const std::int64_t down = at::ceil_div(rows, block_rows);
  const std::int64_t across = at::ceil_div(columns, block_columns);
  std::vector<std::int64_t> blocks;
  blocks.reserve(count);
  for (std::int64_t element = first * size; element < (first + count) * size; element += size) {
    const std::int64_t row = element / columns;
    blocks.push_back((((row / rows * down) + (row % rows / block_rows)) * across) +
                     (element % columns / block_columns));
  }
  const auto [lowest, highest] = std::ranges::minmax(blocks);
  const at::Tensor of_blocks = scales(lowest, highest - lowest + 1);
  const auto* values = of_blocks.const_data_ptr<float>();
  Groups found{.codes = codes_of(*this, first * size, count * size)};
  found.scales.reserve(count);
  for (const std::int64_t block : blocks) found.scales.push_back(values[block - lowest]);
  return found;
}

void QuantizedTensor::read(std::int64_t first, const at::Tensor& into) const {
  if (!quantization.transposed) {
    return for_each_piece(into.numel(), [&](std::int64_t done, std::int64_t count) {
      into.narrow(0, done, count).copy_(decoded(*this, first + done, count));
    });
  }
  // Any piece needs all rows of its matrix, so that is kept until its end is read.
  thread_local std::tuple<std::shared_ptr<const char>, std::int64_t, at::Tensor> latest;
  const std::int64_t each = rows * columns;
  for_each_part(each, first, into, [&](std::int64_t wanted, std::int64_t start, const at::Tensor& part) {
    auto& [owner, number, matrix] = latest;
    if (owner != codes.start || number != wanted)
      latest = {codes.start, wanted, decoded(*this, wanted * each, each).view({rows, columns}).t().flatten()};
    part.copy_(matrix.narrow(0, start, part.numel()));
    if (start + part.numel() == each) latest = {};
  });
}

}  // namespace baton
