#include "driver/arrays.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "runtime/base/error/user_error.h"
#include "runtime/io/data/batches.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

std::pair<std::string, TensorType> parse_input(const std::string& text,
                                               std::optional<std::int64_t> max_length,
                                               std::map<std::string, int>& lengths) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 40;
  const auto refusal = [&](std::string_view why) {
    return UserError(
        fmt::format("cannot read --input '{}': {}", text, why),
        "write NAME=TYPE[DIMS] with the samples first, such as 'x=f32[n,3,32,32]' or 'target=i64[n]'");
  };
  const auto [name, type] = llvm::StringRef(text).rsplit('=');
  auto [element, dims] = type.split('[');
  if (name.empty() || !dims.consume_back("]")) throw refusal("it lacks a name, a type or the sizes");
  const std::optional<DType> dtype = dtype_named(element);
  if (!dtype) throw refusal("the types are f32, f64, f16, bf16, i64, i32, i16, i8, u8 and bool");
  llvm::SmallVector<llvm::StringRef> sides;
  dims.split(sides, ',');
  TensorType result{.dtype = *dtype};
  for (const llvm::StringRef side : sides) {
    const bool is_samples = result.shape.empty();
    std::int64_t size = 1;
    if (!is_samples && side.trim() != "n" && !side.trim().empty() &&
        llvm::all_of(side.trim(), llvm::isAlpha)) {
      if (max_length.value_or(0) < 1 || *max_length > kMostElements / result.elements(1))
        throw refusal(
            fmt::format("'{}' is no positive size, and as a length it needs a --max-length", side.str()));
      const int number = lengths.try_emplace(side.trim().str(), lengths.size()).first->second;
      result.shape.push_back(
          Size::of({.kind = Factor::Kind::length, .number = number, .base = {.fixed = *max_length}}));
      continue;
    }
    if (!(is_samples && side.trim() == "n") && (side.trim().getAsInteger(10, size) || size < 1)) {
      throw refusal(fmt::format("'{}' is no positive size", side.str()));
    }
    if (size > kMostElements / result.elements(1)) throw refusal("a sample would be too large");
    result.shape.push_back(is_samples ? Size{.per_sample = 1} : Size{.fixed = size});
  }
  return {name.str(), result};
}

at::Tensor random_samples(const std::string& name, const TensorType& type, const Program& program,
                          std::int64_t samples, const at::Generator& generator) {
  const c10::ScalarType element = to_torch(type.dtype);
  if (is_floating(type.dtype)) return at::rand(type.sizes(samples), generator).to(element);
  const auto input = std::ranges::find(program.inputs, name, &Input::name);
  // Ones are valid as masks, as lengths and as indices.
  if (input == program.inputs.end() || input->limits.empty()) return at::ones(type.sizes(samples), element);
  const std::int64_t count = std::ranges::min(input->limits, {}, &IndexLimit::count).count;
  return at::randint(count, type.sizes(samples), generator, at::kLong).to(element);
}

}  // namespace

std::map<std::string, TensorType> array_types(const std::optional<Dataset>& data,
                                              const std::vector<std::string>& inputs,
                                              std::optional<std::int64_t> max_length) {
  if (data.has_value() != inputs.empty()) {
    throw UserError(data ? "--data and --input both give the inputs' types"
                         : "the shapes and types of the inputs are not known",
                    "pass either --data, or --input NAME=TYPE[DIMS] for each input");
  }
  if (data) return data->types();
  std::map<std::string, TensorType> types;
  std::map<std::string, int> lengths;
  for (const std::string& input : inputs) {
    const auto [entry, is_new] = types.insert(parse_input(input, max_length, lengths));
    if (!is_new)
      throw UserError(fmt::format("--input names '{}' twice", entry->first), "give each input once");
  }
  return types;
}

std::map<std::string, at::Tensor> sample_batch(const std::optional<Dataset>& data,
                                               const std::map<std::string, TensorType>& types,
                                               const Program& program, std::int64_t samples,
                                               std::uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  std::map<std::string, at::Tensor> batch;
  std::vector<std::int64_t> first(data ? std::min(samples, data->samples()) : 0);
  std::iota(first.begin(), first.end(), 0);
  for (const auto& [name, type] : types) {
    const auto input = std::ranges::find(program.inputs, name, &Input::name);
    batch[name] = data ? gather_input(*data, input == program.inputs.end() ? Input{name, type} : *input,
                                      first, batch_lengths(*data, program.inputs, first))
                       : random_samples(name, type, program, samples, generator);
  }
  return batch;
}

}  // namespace baton
