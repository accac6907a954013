#include "runtime/io/weights/given_quantization.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"
#include "runtime/io/weights/quantized_formats.h"

namespace baton {
namespace {

Quantization stored_as(const GivenWeights& given, int weight) {
  const StoredWeight* stored = given.find(weight);
  return stored != nullptr ? stored->quantization() : Quantization();
}

}  // namespace

std::map<std::string, Quantization> stored_quantizations(const std::vector<std::string>& paths,
                                                         const std::vector<Weight>& weights) {
  std::map<std::string, Quantization> found;
  if (std::ranges::all_of(paths, [](const std::string& path) {
        return path.ends_with(kNamesEnding) || quantized_tensors(WeightFiles(path)).empty();
      }))
    return found;
  const GivenWeights given(paths, weights, std::vector(weights.size(), Need::optional));
  for (int index = 0; index < std::ssize(weights); ++index) {
    if (const Quantization stored = stored_as(given, index)) found[weights[index].name] = stored;
  }
  return found;
}

void refuse_training_quantized(const Weight& weight, QuantizedFormat format) {
  if (weight.role != WeightRole::trained) return;
  throw UserError(fmt::format("'{}' would be trained, but is stored in {}", weight.name, name_of(format)),
                  "freeze the quantized weights and train adapters, as --lora does, or give the plain model");
}

void check_quantization(const GivenWeights& given, bool trains, bool writes_model_folder) {
  const std::vector<Weight>& weights = given.weights();
  constexpr const char* kCompileAgain = "pass the same --init-from to `baton compile`";
  std::vector<std::string> decoded;
  for (int index = 0; index < std::ssize(weights); ++index) {
    const Weight& weight = weights[index];
    const Quantization& held = weight.quantization;
    Quantization stored = stored_as(given, index);
    if (stored && trains) refuse_training_quantized(weight, stored.format);
    const auto is_quantized = [](const StoredWeight* copy) { return bool(copy->quantization()); };
    if (writes_model_folder && !stored && std::ranges::any_of(given.copies_in_folder(index), is_quantized)) {
      throw UserError(
          fmt::format("the result would have the quantized '{}' of the first --init-from, which a "
                      "later one replaces",
                      weight.name),
          "pass --only-trained");
    }
    if (stored && !held && weight.is_parameter()) decoded.push_back(weight.name);
    if (stored.group % held.group == 0) stored.group = held.group;
    if (!held || (stored ? stored == held : can_quantize(held.format))) continue;
    throw UserError(fmt::format("the model was compiled for '{}' in {}, but it is given in {}", weight.name,
                                name_of(held.format),
                                stored ? fmt::format("another form of {}", name_of(stored.format)) : "full"),
                    kCompileAgain);
  }
  if (decoded.empty() || !trains) return;
  throw UserError(
      fmt::format("the model was compiled for plain weights, but {} are quantized", first_few(decoded)),
      kCompileAgain);
}

}  // namespace baton
