#include "runtime/io/weights/weight_files.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/base/names/names.h"
#include "runtime/base/text/json.h"
#include "runtime/io/weights/companions.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFetchAgain = "download the model again, with all its files";

/// As in transformers, a single file wins over an index.
fs::path weights_in(const fs::path& folder) {
  std::error_code ignored;
  for (const char* name : {"model.safetensors", kIndexFile}) {
    if (fs::exists(fs::symlink_status(folder / name, ignored))) return folder / name;
  }
  const bool pickled = fs::exists(folder / "pytorch_model.bin", ignored) ||
                       fs::exists(folder / "pytorch_model.bin.index.json", ignored);
  throw UserError(
      fmt::format("the folder {} has neither model.safetensors nor {}", folder.string(), kIndexFile),
      pickled ? "Baton loads no pickles: load the model and write it again with save_pretrained"
              : "pass a folder that save_pretrained wrote, or name the safetensors file itself");
}

/// The names of the tensors, by their shard.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& path) {
  const nlohmann::json index = json_or_null(read_json_text(path));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || !std::ranges::all_of(*map, &nlohmann::json::is_string)) {
    throw UserError(fmt::format("{} is no index of shards: it must be JSON of up to 100 MB, whose weight_map "
                                "names a file for each tensor",
                                path.string()),
                    fmt::format("pass the model's folder or its {}, or {}", kIndexFile, kFetchAgain));
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, shard] : map->items()) {
    const fs::path name = shard.get<std::string>();
    if (!stays_inside(name)) {
      throw UserError(
          fmt::format("{} names the file '{}', which is outside its folder", path.string(), name.string()),
          "put the shards beside the index, and give their plain names there");
    }
    shards[name.lexically_normal()].push_back(tensor);
  }
  return shards;
}

void add_file(WeightFiles& files, const fs::path& folder, const std::string& shard,
              const std::vector<std::string>& listed) {
  files.stamps.emplace_back(folder / shard);
  Safetensors contents = map_safetensors(folder / shard);
  for (const std::string& name : listed) {
    if (!contents.tensors.contains(name))
      throw UserError(
          fmt::format("the shard {} lacks '{}', which the index puts there", (folder / shard).string(), name),
          kFetchAgain);
    files.entries.erase(name);
  }
  for (const auto& [name, tensor] : contents.tensors) files.entries.try_emplace(name, tensor, shard);
  files.metadata.merge(contents.metadata);
}

}  // namespace

std::string read_json_text(const fs::path& path) {
  constexpr std::uint64_t kLongestIndex = 100'000'000;
  const InputFile file(path, kFetchAgain);
  std::string text(file.size() <= kLongestIndex ? file.size() : 0, '\0');
  file.read(0, text);
  return text;
}

NewNames read_new_names(const fs::path& file) {
  const nlohmann::json names = json_or_null(read_json_text(file));
  if (names.is_object() && std::ranges::all_of(names, &nlohmann::json::is_string)) return names;
  throw UserError(fmt::format("{} is no table of names", file.string()),
                  R"(write it as JSON of up to 100 MB: {"name in the file": "name in the model", ...})");
}

WeightFiles::WeightFiles(const fs::path& given) : path(given) {
  std::error_code ignored;
  if (!fs::exists(given, ignored)) {
    throw UserError(
        fmt::format("cannot open {}: there is no such file or folder", given.string()),
        "pass a safetensors file, an index or a folder; a model on the Hub must be downloaded first");
  }
  const bool is_folder = fs::is_directory(given, ignored);
  const fs::path file = is_folder ? weights_in(given) : given;
  is_model_folder = is_folder && fs::exists(given / "config.json", ignored);
  if (is_model_folder) companions = companions_in(given);
  has_index = file.extension() == ".json";
  if (!has_index) {
    add_file(*this, file.parent_path(), file.filename(), {});
    return;
  }
  const auto shards = read_index(file);
  std::vector<std::string> missing;
  for (const std::string& shard : std::views::keys(shards)) {
    if (!fs::exists(file.parent_path() / shard, ignored)) missing.push_back(shard);
  }
  if (!missing.empty()) {
    throw UserError(fmt::format("{} of the {} shards of {} are missing: {}", missing.size(), shards.size(),
                                file.string(), first_few(missing)),
                    kFetchAgain);
  }
  for (const auto& [shard, listed] : shards) add_file(*this, file.parent_path(), shard, listed);
}

}  // namespace baton
