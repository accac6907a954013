#include "runtime/data/saved_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/data/safetensors.h"
#include "runtime/error/user_error.h"
#include "runtime/program/torch_types.h"

namespace baton {

std::vector<int> saving_order(const std::vector<Weight>& weights) {
  std::vector<int> order;
  for (int weight = 0; weight < std::ssize(weights); ++weight) {
    if (weights[weight].role != WeightRole::constant) order.push_back(weight);
  }
  std::ranges::stable_sort(order, std::greater{},
                           [&](int weight) { return bytes_of(weights[weight].type.dtype); });
  return order;
}

void save_model(const std::filesystem::path& path, const std::vector<Weight>& weights,
                const std::function<at::Tensor(int)>& contents) {
  const std::vector<int> order = saving_order(weights);
  std::vector<SavedTensor> tensors;
  for (const int index : order) {
    tensors.push_back({.names = weights[index].aliases, .type = weights[index].type});
    tensors.back().names.push_back(weights[index].name);
  }
  write_safetensors(path, tensors, [&](std::size_t index) { return contents(order[index]); });
}

at::Tensor merge_copies(std::span<const at::Tensor> copies) {
  const at::Tensor& first = copies.front();
  if (copies.size() == 1 || !(first.is_floating_point() || first.is_complex())) return first;
  at::Tensor sum = first.to(c10::promoteTypes(first.scalar_type(), at::kDouble));
  for (const at::Tensor& copy : copies.subspan(1)) sum = sum.add(copy);
  return sum.div(std::ssize(copies)).to(first.scalar_type());
}

SavedModel::SavedModel(const std::filesystem::path& path, const std::vector<Weight>& weights)
    : tensors_(read_safetensors(path)) {
  constexpr std::size_t kMostShown = 8;
  std::vector<std::string> faults;
  for (const Weight& weight : weights) {
    if (weight.role == WeightRole::constant) continue;
    const at::Tensor* tensor = find(weight);
    if (tensor == nullptr) {
      faults.push_back(fmt::format("'{}' is missing", weight.name));
    } else if (tensor->sizes() != at::IntArrayRef(weight.type.sizes(0))) {
      faults.push_back(fmt::format("'{}' has the shape [{}], but the model's is {}", weight.name,
                                   fmt::join(tensor->sizes(), ","), to_string(weight.type)));
    }
  }
  if (faults.empty()) return;
  if (const std::size_t count = faults.size(); count > kMostShown) {
    faults.resize(kMostShown);
    faults.push_back(fmt::format("and {} more", count - kMostShown));
  }
  throw UserError(fmt::format("{} does not fit the model\n  {}", path.string(), fmt::join(faults, "\n  ")),
                  "pass the weights of this model, under the names that `baton inspect --weights` lists");
}

const at::Tensor* SavedModel::find(const Weight& weight) const {
  if (tensors_.contains(weight.name)) return &tensors_.at(weight.name);
  for (const std::string& alias : weight.aliases) {
    if (tensors_.contains(alias)) return &tensors_.at(alias);
  }
  return nullptr;
}

at::Tensor SavedModel::value(const Weight& weight) const {
  return find(weight)->to(to_torch(weight.type.dtype), /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace baton
