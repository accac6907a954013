#include "runtime/io/weights/weight_source.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <xxhash.h>

#include "runtime/base/file/mapped_tensor.h"
#include "runtime/program/torch_types.h"

namespace baton {

WeightSource source_of_tensors(std::function<at::Tensor(int weight)> contents) {
  return [contents = std::move(contents)](int weight, std::int64_t first, const at::Tensor& into) {
    into.copy_(contents(weight).detach().reshape(-1).narrow(0, first, into.numel()));
  };
}

WeightSource source_of_part(const WeightSource& whole, const std::vector<Weight>& weights, int part) {
  return [&whole, &weights, part](int weight, std::int64_t first, const at::Tensor& into) {
    if (!weights[weight].placement.tensor) return whole(weight, first, into);
    const Weight& held = weights[weight];
    const Weight kept{
        .type = held.kept_type(),
        .placement = {held.quantization.packed(held.placement.tensor, std::ssize(held.type.shape))}};
    // The runs may be short, so they reach a device a piece at a time.
    for_each_piece(into.numel(), [&](std::int64_t done, std::int64_t count) {
      const at::Tensor piece = at::zeros({count}, into.scalar_type());
      for_each_run(kept, part, first + done, piece, std::bind_front(std::cref(whole), weight));
      into.narrow(0, done, count).copy_(piece);
    });
  };
}

void for_each_run(const Weight& weight, int part, std::int64_t first, const at::Tensor& piece,
                  const std::function<void(std::int64_t first, const at::Tensor& run)>& visit) {
  if (!weight.placement.tensor) return visit(first, piece);
  const SplitElements elements = SplitElements::of(weight.placement.tensor, weight.type);
  for (std::int64_t done = 0; done < piece.numel();) {
    const SplitElements::Run run = elements.from_part(part, first + done);
    const std::int64_t count = std::min(run.count, piece.numel() - done);
    if (run.in_whole >= 0) visit(run.in_whole, piece.narrow(0, done, count));
    done += count;
  }
}

at::Tensor load_weight(const WeightSource& source, int weight, const TensorType& type, c10::Device device) {
  const at::Tensor whole = at::empty(type.sizes(0), at::TensorOptions(to_torch(type.dtype)).device(device));
  if (whole.numel() > 0) source(weight, 0, whole.view(-1));
  return whole;
}

void stream_weight(const WeightSource& source, int weight, std::int64_t elements, c10::ScalarType dtype,
                   const std::function<void(std::int64_t first, const at::Tensor& piece)>& visit) {
  for_each_piece(elements, [&](std::int64_t first, std::int64_t count) {
    const at::Tensor piece = at::empty({count}, dtype);
    source(weight, first, piece);
    visit(first, piece);
  });
}

std::uint64_t fingerprint_of(const WeightSource& source, int weight, const TensorType& type) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  stream_weight(source, weight, type.elements(0), to_torch(type.dtype),
                [&](std::int64_t /*first*/, const at::Tensor& piece) {
                  XXH3_64bits_update(hash.get(), piece.const_data_ptr(), piece.nbytes());
                });
  return XXH3_64bits_digest(hash.get());
}

}  // namespace baton
