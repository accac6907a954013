#include "runtime/engine/kernels/prefixes.h"

#include <ATen/ATen.h>
#include <torch/library.h>

#include <map>

namespace baton {
namespace {

at::Tensor first_copies(at::TensorList arrays) {
  const std::int64_t rows = arrays.at(0).size(0);
  const std::int64_t length = arrays[0].size(1);
  std::vector<at::Tensor> bytes;
  for (const at::Tensor& array : arrays)
    bytes.push_back(array.contiguous().view(-1).view(at::kByte).view({rows, length, -1}));
  const at::Tensor tokens = at::cat(bytes, 2);
  const auto token = [data = static_cast<const char*>(tokens.const_data_ptr()), length,
                      width = tokens.size(2)](std::int64_t row, std::int64_t position) {
    return std::string_view(data + (((row * length) + position) * width), width);
  };
  at::Tensor result = at::empty({rows, length}, at::kLong);
  const std::span copies(result.mutable_data_ptr<std::int64_t>(), result.numel());
  std::vector<std::int64_t> leaders(rows);
  for (std::int64_t position = 0; position < length; ++position) {
    // The rows that part from their leader here, by that leader and their token.
    std::map<std::pair<std::int64_t, std::string_view>, std::int64_t> branches;
    for (std::int64_t row = 0; row < rows; ++row) {
      std::int64_t& leader = leaders[row];
      if (leader != row && token(row, position) != token(leader, position))
        leader = branches.try_emplace({leader, token(row, position)}, row).first->second;
      copies[(row * length) + position] = (leader * length) + position;
    }
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(baton, library) { library.def("first_copies(Tensor[] arrays) -> Tensor"); }

TORCH_LIBRARY_IMPL(baton, CPU, library) { library.impl("first_copies", first_copies); }

}  // namespace baton
