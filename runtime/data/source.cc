#include "runtime/data/source.h"

#include <c10/util/strides.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "runtime/data/idx.h"
#include "runtime/data/image_array.h"
#include "runtime/data/numpy.h"
#include "runtime/data/safetensors.h"
#include "runtime/error/user_error.h"
#include "runtime/file/input_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr const char* kKindsOfData =
    "pass a .safetensors, .npz, .npy, IDX, token or CSV file, or a folder of such files or of images; see "
    "docs/data.md";

Stored read_raw_tokens(const fs::path& path, const DataOptions& options) {
  static const std::map<std::string, c10::ScalarType> types = {
      {"u8", at::kByte}, {"u16", at::kUInt16}, {"u32", at::kUInt32}, {"i32", at::kInt}, {"i64", at::kLong}};
  const auto type = types.find(lower_case_extension(path) == ".txt" ? "u8" : options.token_type);
  if (type == types.end())
    throw UserError("--token-type cannot be " + options.token_type, "pass u8, u16, u32, i32 or i64");
  const InputFile file(path, kKindsOfData);
  const std::size_t width = c10::elementSize(type->second);
  if (file.size() == 0 || file.size() % width != 0) {
    throw UserError(fmt::format("the {} bytes of {} are no whole number of {} tokens", file.size(),
                                path.string(), type->first),
                    "pass the right --token-type");
  }
  return {.start = file.map(),
          .type = type->second,
          .sizes = {static_cast<std::int64_t>(file.size() / width)},
          .strides = {1}};
}

StoredArrays read_file(const fs::path& path, const DataOptions& options) {
  const std::string extension = lower_case_extension(path);
  if (extension == ".npy") return {{path.stem().string(), read_npy(path)}};
  if (extension == ".npz") return read_npz(path);
  if (names_idx_images(path)) return read_idx_pair(path);
  if (extension != ".safetensors" && options.seq_len) return {{"tokens", read_raw_tokens(path, options)}};
  if (extension == ".bin" || extension == ".txt")
    throw UserError(path.string() + " seems to hold tokens", "pass --seq-len");
  StoredArrays arrays;
  for (const auto& [name, tensor] : map_safetensors(path).tensors) {
    const c10::DimVector strides = c10::contiguous_strides(tensor.sizes);
    arrays[name] = {tensor.start, tensor.dtype, tensor.sizes, {strides.begin(), strides.end()}};
  }
  return arrays;
}

/// `x` is each window of the tokens, and `target` the same one token later.
StoredArrays windows_of(const StoredArrays& arrays, std::int64_t length, const fs::path& path) {
  if (arrays.size() != 1 || arrays.begin()->second.sizes.size() != 1 ||
      !c10::isIntegralType(arrays.begin()->second.type, false)) {
    throw UserError(
        fmt::format("--seq-len cuts one flat array of integers, but {} holds something else", path.string()),
        "leave out --seq-len for data that already has rows");
  }
  Stored x = arrays.begin()->second;
  if (length < 1 || x.sizes[0] <= length) {
    throw UserError(fmt::format("the {} tokens of {} give no window of {} and a token after it", x.sizes[0],
                                path.string(), length),
                    "pass a smaller --seq-len, from 1");
  }
  x.sizes = {(x.sizes[0] - 1) / length, length};
  x.strides = {length, 1};
  Stored target = x;
  target.start = {x.start, x.start.get() + c10::elementSize(x.type)};
  return {{"x", x}, {"target", target}};
}

/// Arrays of one name in several files are joined, in the order of the files.
Arrays join(const Paths& files, const DataOptions& options) {
  std::map<std::string, std::vector<Stored>> shards;
  for (const fs::path& path : files) {
    StoredArrays arrays = read_file(path, options);
    if (options.seq_len) arrays = windows_of(arrays, *options.seq_len, path);
    for (const auto& [name, stored] : arrays) {
      if (stored.sizes.empty()) {
        throw UserError(fmt::format("'{}' in {} has no rows", name, path.string()),
                        "store one row for each example, along the first axis");
      }
      const Stored& first = shards[name].empty() ? stored : shards[name].front();
      if (stored.type != first.type ||
          !at::IntArrayRef(stored.sizes).slice(1).equals(at::IntArrayRef(first.sizes).slice(1))) {
        throw UserError(fmt::format("'{}' in {} has another type or shape than in the files before it", name,
                                    path.string()),
                        "keep only shards of one data set in the folder");
      }
      const Stored& other = arrays.begin()->second;
      if (files.size() > 1 && stored.sizes[0] != other.sizes[0]) {
        throw UserError(fmt::format("the arrays of {} differ in their numbers of rows", path.string()),
                        "write that shard again");
      }
      shards[name].push_back(stored);
    }
  }
  Arrays arrays;
  for (auto& [name, parts] : shards) arrays[name] = stored_array(std::move(parts));
  return arrays;
}

Source of_images(ImageList list, const DataOptions& options) {
  if (list.labels.empty())
    throw UserError(fmt::format("there is no data in {}", list.folder.string()), kKindsOfData);
  std::vector<std::string> classes = list.classes;
  return {image_arrays(std::move(list), options), std::move(classes)};
}

/// The files that make up the data in a folder. There are none where its subfolders are the classes.
Paths files_in(const fs::path& folder, const DataOptions& options) {
  Paths shards;
  Paths wholes;
  for (const fs::path& entry : visible_entries(folder)) {
    const std::string extension = lower_case_extension(entry);
    const bool tokens = options.seq_len && (extension == ".bin" || extension == ".txt");
    if (tokens || extension == ".safetensors" || extension == ".npz" || extension == ".npy")
      shards.push_back(entry);
    if (extension == ".csv" || extension == ".tsv" || names_idx_images(entry)) wholes.push_back(entry);
  }
  // So that part-2 comes before part-10.
  std::ranges::sort(
      shards, [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  const Paths& found = shards.empty() ? wholes : shards;
  const auto starts = [](const char* word) {
    return [word](const fs::path& path) { return path.filename().string().starts_with(word); };
  };
  const bool has_training_part = std::ranges::any_of(found, starts("train"));
  const bool has_other_part = std::ranges::any_of(std::array{"test", "val", "t10k"}, [&](const char* word) {
    return std::ranges::any_of(found, starts(word));
  });
  if ((shards.empty() && wholes.size() > 1) || (has_training_part && has_other_part)) {
    throw UserError(fmt::format("{} holds more than one data set", folder.string()),
                    fmt::format("name one, such as {}, or give each a folder",
                                has_training_part ? std::ranges::find_if(found, starts("train"))->string()
                                                  : found[0].string()));
  }
  return found;
}

}  // namespace

Source open_source(const fs::path& path, const DataOptions& options,
                   const std::vector<std::string>& classes) {
  std::error_code ignored;
  const Paths files = fs::is_directory(path, ignored) ? files_in(path, options) : Paths{path};
  if (files.empty()) return of_images(list_subfolders(path, classes), options);
  const std::string extension = lower_case_extension(files[0]);
  if (extension == ".csv" || extension == ".tsv") return of_images(list_from_csv(files[0], classes), options);
  return {join(files, options)};
}

}  // namespace baton
