#include "runtime/io/weights/merge_adapters.h"

#include <ATen/ATen.h>
#include <ATen/ceil_div.h>

#include <nlohmann/json.hpp>

#include "runtime/base/error/user_error.h"
#include "runtime/io/weights/model_writer.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

at::Tensor contents_of(const MappedTensor& tensor) {
  return tensor.read(0, tensor.elements()).view(tensor.sizes);
}

/// Adds the elements of the stacked products from `first` on.
void add_product(const at::Tensor& left, const at::Tensor& right, std::int64_t first, const at::Tensor& sum) {
  const std::int64_t height = left.size(1);
  const std::int64_t width = right.size(2);
  for (std::int64_t done = 0; done < sum.numel();) {
    const std::int64_t row = (first + done) / width;
    const std::int64_t skipped = (first + done) % width;
    const std::int64_t rows = at::ceil_div(skipped + sum.numel() - done, width);
    const at::Tensor product =
        left[row / height].slice(0, row % height, (row % height) + rows).mm(right[row / height]);
    const at::Tensor part = product.view(-1).slice(0, skipped, skipped + sum.numel() - done);
    sum.narrow(0, done, part.numel()).add_(part);
    done += part.numel();
  }
}

}  // namespace

void merge_adapters(const std::filesystem::path& factors, const std::vector<std::string>& base,
                    const std::filesystem::path& folder) {
  const WeightFiles files(factors);
  const nlohmann::json listed = nlohmann::json::parse(files.metadata.at("weights"));
  std::vector<Weight> weights;
  for (const auto& [name, type] : listed.items()) {
    const DType dtype = from_torch(c10::getStringToDtypeMap().at(type.at(0))).value();
    weights.push_back({.name = name,
                       .type = TensorType::fixed(dtype, type.at(1).get<std::vector<std::int64_t>>()),
                       .role = WeightRole::frozen});
  }
  const GivenWeights given(base, weights, std::vector(weights.size(), Need::required),
                           /*lists_constants=*/false);
  for (int weight = 0; weight < std::ssize(weights); ++weight) {
    if (given.find(weight)->quantization())
      throw UserError("adapters cannot be merged into quantized weights", "merge them into the plain model");
  }
  std::pair<int, std::array<at::Tensor, 2>> latest = {-1, {}};
  ModelWriter(folder, given).finish([&](int weight, std::int64_t first, const at::Tensor& into) {
    const std::string& name = weights[weight].name;
    if (!files.entries.contains(name + ".left")) return given.find(weight)->read(first, into);
    if (latest.first != weight) {
      latest = {weight,
                {contents_of(files.entries.at(name + ".left").tensor),
                 contents_of(files.entries.at(name + ".right").tensor)}};
    }
    const at::Tensor sum = at::empty({into.numel()}, at::kFloat);
    given.find(weight)->read(first, sum);
    add_product(latest.second[0], latest.second[1], first, sum);
    into.copy_(sum);
  });
}

}  // namespace baton
