#include "runtime/io/weights/given_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <ranges>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

bool can_be_given(const Weight& weight) { return weight.role != WeightRole::constant || weight.is_meta; }

/// The name of the stored tensor that a weight starts from. peft moves each layer that it adapts into an
/// attribute.
std::string as_in_base(std::string name) {
  if (name.ends_with(kReferenceEnding)) name.resize(name.size() - kReferenceEnding.size());
  constexpr std::string_view kLevel = ".base_layer.";
  for (std::size_t place = 0; (place = name.find(kLevel)) != std::string::npos;)
    name.replace(place, kLevel.size(), ".");
  return name;
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool same_elements(const StoredWeight& one, const StoredWeight& other) {
  bool same = one.sizes == other.sizes;
  const auto compare = [&](std::int64_t first, std::int64_t count) {
    same = same && one.read(first, count)
                       .view(at::kByte)
                       .equal(other.read(first, count).to(one.dtype()).view(at::kByte));
  };
  if (one.elements() > 0) compare(0, 1);
  for_each_piece(one.elements(), compare);
  return same;
}

/// As new norms and biases are, which equal one another without being tied.
bool is_uniform(const StoredWeight& tensor) {
  bool uniform = true;
  for_each_piece(tensor.elements(), [&](std::int64_t first, std::int64_t count) {
    uniform = uniform && tensor.read(first, count).eq(tensor.read(0, 1)).all().item<bool>();
  });
  return uniform;
}

Names names_of(const auto& by_name) {
  const auto names = std::views::keys(by_name);
  return {names.begin(), names.end()};
}

std::string in_words(const Renaming& renaming) {
  if (renaming.in_file.empty()) return fmt::format("the prefix '{}' added", renaming.in_model);
  if (renaming.in_model.empty()) return fmt::format("the prefix '{}' dropped", renaming.in_file);
  return fmt::format("the prefix '{}' in place of '{}'", renaming.in_model, renaming.in_file);
}

/// Empty if it fits.
std::string misfit(const Weight& weight, const std::string& name, const StoredWeight& tensor) {
  if (tensor.sizes != weight.type.sizes(0))
    return fmt::format("'{}'{} has the shape [{}], but the model's is {}", name,
                       tensor.pieces.size() > 1
                           ? fmt::format(", joined from the whole experts 0 to {},", tensor.sizes[0] - 1)
                           : "",
                       fmt::join(tensor.sizes, ","), to_string(weight.type));
  if (weight.is_parameter() && is_floating(weight.type.dtype) && c10::isIntegralType(tensor.dtype(), true))
    return fmt::format("'{}' holds integers, as quantized weights do, but the model's is {}", name,
                       to_string(weight.type));
  return "";
}

/// At most a screenful.
void append_lines(std::string& text, const std::vector<std::string>& lines, std::string_view what) {
  constexpr std::size_t kMostShown = 6;
  for (const std::string& line : lines | std::views::take(kMostShown)) text += "\n  " + line;
  if (lines.size() > kMostShown) text += fmt::format("\n  and {} more {}", lines.size() - kMostShown, what);
}

}  // namespace

std::vector<Need> needs_of(const Program& program) {
  std::set<std::string_view> used;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == Instruction::Opcode::read || instruction.opcode == Instruction::Opcode::write)
        used.insert(instruction.name);
    }
  }
  // What a file from the meta device does hold was put there on purpose, as new adapters or a new head are.
  const bool partly_meta = std::ranges::any_of(program.weights, &Weight::is_meta);
  std::vector<Need> needs;
  for (const Weight& weight : program.weights) {
    if (weight.is_meta) {
      needs.push_back(used.contains(weight.name) ? Need::required : Need::unread);
    } else {
      needs.push_back(partly_meta || weight.role == WeightRole::constant ? Need::optional : Need::required);
    }
  }
  return needs;
}

void refuse_meta_weights(const std::vector<Weight>& weights) {
  std::vector<std::string> names;
  for (const Weight& weight : weights) {
    if (weight.is_meta) names.push_back(weight.name);
  }
  if (names.empty()) return;
  throw UserError(
      fmt::format("the model was exported on the meta device, so it has no values for {}", first_few(names)),
      "pass --init-from with the model's folder, its index or a safetensors file");
}

GivenWeights::GivenWeights(const std::vector<std::string>& paths, std::vector<Weight> weights,
                           std::vector<Need> needs, bool lists_constants)
    : weights_(std::move(weights)), needs_(std::move(needs)) {
  NewNames new_names;
  for (const std::string& path : paths) {
    if (!path.ends_with(kNamesEnding)) {
      add_layer(path, std::exchange(new_names, {}));
    } else if (&path != &paths.back()) {
      new_names.merge(read_new_names(path));
    } else {
      throw UserError(fmt::format("no weights follow {}", path),
                      "give it before the --init-from whose tensors it renames");
    }
  }
  for (int weight = 0; weight < std::ssize(weights_); ++weight) {
    if (needs_[weight] == Need::unread) settle_unread(weight);
  }
  check_fit(lists_constants);
  for (const Layer& layer : layers_) check_extra(layer);
}

Names GivenWeights::model_names() const {
  Names names;
  for (const Weight& weight : weights_ | std::views::filter(can_be_given)) {
    for (const std::string& name : weight.names()) names.insert({name, as_in_base(name)});
  }
  return names;
}

void GivenWeights::add_layer(const std::string& path, const NewNames& new_names) {
  WeightFiles files(path);
  std::map<std::string, StoredWeight> stored = stored_weights(files, new_names);
  const std::vector<Renaming> best = best_renamings(model_names(), names_of(stored));
  if (best.size() > 1) {
    throw UserError(fmt::format("the names in {} fit the model in several ways: with {}, and with {}", path,
                                in_words(best[0]), in_words(best[1])),
                    "save the weights under the names that `baton inspect --weights` lists");
  }
  const bool rests_on_model_file =
      files.metadata.contains(kOnlyTrained) && !files.metadata.contains(kNeedsBase);
  for (std::size_t index = 0; index < weights_.size() && rests_on_model_file; ++index) {
    if (weights_[index].role != WeightRole::trained && !weights_[index].is_meta)
      needs_[index] = Need::optional;
  }
  layers_.push_back({std::move(files), std::move(stored), best.front()});
}

std::vector<std::string> GivenWeights::names_in(const Layer& layer, int weight) const {
  std::vector<std::string> found;
  if (!can_be_given(weights_[weight])) return found;
  for (const std::string& own : weights_[weight].names()) {
    const std::optional<std::string> name = layer.renaming.apply(own);
    if (!name) continue;
    const std::string stored = layer.stored.contains(*name) ? *name : as_in_base(*name);
    if (layer.stored.contains(stored)) found.push_back(stored);
  }
  return found;
}

const StoredWeight* GivenWeights::find(int weight) const {
  for (const Layer& layer : std::views::reverse(layers_)) {
    if (const auto names = names_in(layer, weight); !names.empty()) return &layer.stored.at(names.front());
  }
  return nullptr;
}

// A .pt2 from the meta device lists each name of a tied weight as a parameter, and reads only the last. The
// files show which that is: they lack it, or hold the same elements for it. Among many weights of one type,
// only equal elements that are not all alike are more than a guess.
void GivenWeights::settle_unread(int weight) {
  constexpr std::size_t kMostAlike = 2;
  Weight& unread = weights_[weight];
  if (const StoredWeight* contents = find(weight)) {
    std::vector<int> alike;
    for (int other = 0; other < std::ssize(weights_); ++other) {
      if (weights_[other].is_meta && needs_[other] == Need::required && weights_[other].type == unread.type &&
          weights_[other].is_parameter() == unread.is_parameter() &&
          last_part(weights_[other].name) == last_part(unread.name))
        alike.push_back(other);
    }
    const bool are_many = alike.size() > kMostAlike;
    if (are_many && is_uniform(*contents)) return;
    std::erase_if(alike, [&](int other) {
      return other < weight || (find(other) == nullptr ? are_many : !same_elements(*find(other), *contents));
    });
    if (alike.size() != 1) return;
    std::ranges::copy(unread.names(), std::back_inserter(weights_[alike.front()].aliases));
  }
  unread = {.name = unread.name, .type = unread.type, .role = WeightRole::constant};
}

std::vector<std::string> GivenWeights::extra_names(const Layer& layer) const {
  Names extra = names_of(layer.files.entries);
  for (int weight = 0; weight < std::ssize(weights_); ++weight) {
    for (const std::string& name : names_in(layer, weight)) {
      for (const auto& piece : layer.stored.at(name).pieces) extra.erase(piece.first);
      for (const auto& piece : layer.stored.at(name).quantized) {
        for (const std::string& part : piece->names) extra.erase(part);
      }
    }
  }
  return {extra.begin(), extra.end()};
}

// Whole modules may be extra, such as another task's head. A layer without its bias or scale is another
// layer.
void GivenWeights::check_extra(const Layer& layer) const {
  const std::vector<std::string> extra = extra_names(layer);
  for (const std::string& name : extra) {
    if (!c10::isFloatingType(layer.files.entries.at(name).tensor.dtype)) continue;
    if (layer.files.metadata.contains(kOnlyTrained)) {
      throw UserError(fmt::format("{} has the trained weight '{}', which the model lacks",
                                  layer.files.path.string(), name),
                      "build the model as it was trained, with the same layers and adapters");
    }
    const std::string_view part = last_part(name);
    const std::string matrix = name.substr(0, name.size() - part.size()) + "weight";
    if ((part == "bias" || part.starts_with("weight_")) && layer.files.entries.contains(matrix) &&
        !std::ranges::binary_search(extra, matrix)) {
      throw UserError(
          fmt::format("the model takes '{}' from {}, but has no place for its '{}'", matrix,
                      layer.files.path.string(), name),
          "build the model from the configuration of those weights, or remove that tensor from them");
    }
  }
}

void GivenWeights::check_fit(bool lists_constants) const {
  std::vector<int> missing;
  std::vector<std::string> absences;
  std::vector<std::string> misfits;
  for (int weight = 0; weight < std::ssize(weights_); ++weight) {
    if (needs_[weight] == Need::required && find(weight) == nullptr) {
      missing.push_back(weight);
      absences.push_back(fmt::format("'{}' is missing", weights_[weight].name));
    }
    for (const Layer& layer : layers_) {
      for (const std::string& name : names_in(layer, weight)) {
        if (std::string fault = misfit(weights_[weight], name, layer.stored.at(name)); !fault.empty())
          misfits.push_back(std::move(fault));
      }
    }
  }
  const auto is_of_no_use = [&](const Layer& layer) {
    return (lists_constants || &layer == &layers_.front()) &&
           extra_names(layer).size() == layer.files.entries.size();
  };
  if (missing.empty() && misfits.empty() && std::ranges::none_of(layers_, is_of_no_use)) return;

  const auto path_of = [](const Layer& layer) { return layer.files.path.string(); };
  std::string problem =
      fmt::format("{} does not fit the model", fmt::join(std::views::transform(layers_, path_of), " with "));
  append_lines(problem, absences, "are missing");
  append_lines(problem, misfits, "do not fit");
  for (const Layer& layer : layers_) {
    std::vector<std::string> extra = extra_names(layer);
    for (std::string& name : extra) name = fmt::format("'{}' is extra", name);
    append_lines(problem, extra, "are extra");
    if (const auto exchange = better_exchange(model_names(), names_of(layer.stored), layer.renaming)) {
      problem += fmt::format("\n  more of its names would match with {}", in_words(*exchange));
    } else if (layer.renaming != Renaming()) {
      problem += fmt::format("\n  most of its names match with {}", in_words(layer.renaming));
    }
  }
  throw UserError(problem, remedy(missing));
}

std::string GivenWeights::remedy(const std::vector<int>& missing) const {
  const auto is_meta_state = [&](int weight) {
    return weights_[weight].is_meta && !weights_[weight].is_parameter();
  };
  if (!missing.empty() && std::ranges::all_of(missing, is_meta_state)) {
    return "no checkpoint holds constants, or buffers with persistent=False; put their values into the model "
           "file as docs/pretrained.md shows, or into a second --init-from";
  }
  if (layers_.front().files.metadata.contains(kOnlyTrained) && !missing.empty())
    return "that file holds only the trained weights; give the base first, as another --init-from";
  return "pass the weights of this model, under the names that `baton inspect --weights` lists";
}

void GivenWeights::check_tied_copies() const {
  for (const Layer& layer : layers_) {
    for (int weight = 0; weight < std::ssize(weights_); ++weight) {
      const std::vector<std::string> names = names_in(layer, weight);
      for (const std::string& copy : names | std::views::drop(1)) {
        if (same_elements(layer.stored.at(names.front()), layer.stored.at(copy))) continue;
        throw UserError(fmt::format("'{}' and '{}' differ in {}, but the model has them tied as one weight",
                                    names.front(), copy, layer.files.path.string()),
                        "export the model with them apart, as with tie_word_embeddings=False, or remove one "
                        "of them from the file");
      }
    }
  }
}

std::vector<std::string> GivenWeights::warnings() const {
  std::vector<std::string> lines;
  for (const Layer& layer : layers_) {
    if (const auto extra = extra_names(layer); !extra.empty())
      lines.push_back(fmt::format("{} has extra tensors that the model does not take: {}",
                                  layer.files.path.string(), first_few(extra)));
  }
  std::vector<std::string> own;
  for (int weight = 0; weight < std::ssize(weights_); ++weight) {
    if (weights_[weight].role == WeightRole::trained && find(weight) == nullptr)
      own.push_back(weights_[weight].name);
  }
  if (!own.empty())
    lines.push_back(
        fmt::format("--init-from lacks {}, which start from the model file's values", first_few(own)));
  return lines;
}

std::vector<FileStamp> GivenWeights::stamps() const {
  std::vector<FileStamp> all;
  for (const Layer& layer : layers_) std::ranges::copy(layer.files.stamps, std::back_inserter(all));
  return all;
}

std::uint64_t GivenWeights::checksum() const {
  constexpr std::int64_t kSampledElements = 1 << 12;
  std::uint64_t hash = 0;
  for (int weight = 0; weight < std::ssize(weights_); ++weight) {
    const StoredWeight* tensor = find(weight);
    if (tensor == nullptr) continue;
    const at::Tensor sample = tensor->read(0, std::min(kSampledElements, tensor->elements()));
    hash = XXH3_64bits_withSeed(sample.const_data_ptr(), sample.nbytes(), hash);
  }
  return hash;
}

const WeightFiles* GivenWeights::model_folder() const {
  return layers_.front().files.is_model_folder ? &layers_.front().files : nullptr;
}

std::vector<const StoredWeight*> GivenWeights::copies_in_folder(int weight) const {
  std::vector<const StoredWeight*> copies;
  for (const std::string& name : names_in(layers_.front(), weight))
    copies.push_back(&layers_.front().stored.at(name));
  return copies;
}

std::string GivenWeights::new_name_in_folder(int weight) const {
  const std::string& name = weights_[weight].name;
  const std::string renamed = layers_.front().renaming.apply(name).value_or(name);
  return layers_.front().files.entries.contains(renamed) ? name : renamed;
}

}  // namespace baton
