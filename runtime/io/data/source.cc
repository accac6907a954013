#include "runtime/io/data/source.h"

#include <c10/util/strides.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/io/data/class_folders.h"
#include "runtime/io/data/folders.h"
#include "runtime/io/data/idx.h"
#include "runtime/io/data/numpy.h"
#include "runtime/io/data/records.h"
#include "runtime/io/data/table.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr const char* kKindsOfData =
    "pass a .safetensors, .npz, .npy, IDX, JSON Lines, Parquet, Arrow, token or CSV file, or a folder of "
    "such files or of images; see docs/data.md";

/// llm.c starts its files with 256 int32: a magic number, a version and the number of tokens.
std::optional<Stored> read_headed_tokens(const InputFile& file, const fs::path& path) {
  constexpr std::size_t kHeaderBytes = 1024;
  static const std::map<std::int32_t, c10::ScalarType> types = {{20240520, at::kUInt16},
                                                                {20240801, at::kUInt32}};
  if (file.size() < kHeaderBytes) return std::nullopt;
  std::array<std::int32_t, 3> header{};
  file.read(0, {reinterpret_cast<char*>(header.data()), sizeof(header)});
  const auto type = types.find(header[0]);
  if (type == types.end()) return std::nullopt;
  const std::int64_t count = static_cast<std::uint32_t>(header[2]);
  if (file.size() - kHeaderBytes != count * c10::elementSize(type->second)) {
    throw UserError(fmt::format("the header of {} promises {} tokens, but {} bytes follow it", path.string(),
                                count, file.size() - kHeaderBytes),
                    "copy it again");
  }
  const std::shared_ptr<const char> start = file.map();
  return Stored{
      .start = {start, start.get() + kHeaderBytes}, .type = type->second, .sizes = {count}, .strides = {1}};
}

Stored read_raw_tokens(const fs::path& path, const DataOptions& options) {
  static const std::map<std::string, c10::ScalarType> types = {
      {"u8", at::kByte}, {"u16", at::kUInt16}, {"u32", at::kUInt32}, {"i32", at::kInt}, {"i64", at::kLong}};
  const auto type = types.find(lower_case_extension(path) == ".txt" ? "u8" : options.token_type);
  if (type == types.end())
    throw UserError("--token-type cannot be " + options.token_type, "pass u8, u16, u32, i32 or i64");
  const InputFile file(path, kKindsOfData);
  if (std::optional<Stored> tokens = read_headed_tokens(file, path)) return std::move(*tokens);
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
  if (arrays.size() != 1 || arrays.begin()->second.fault || arrays.begin()->second.sizes.size() != 1 ||
      !c10::isIntegralType(arrays.begin()->second.type, false)) {
    throw UserError(
        fmt::format("--seq-len cuts one flat array of integers, but {} holds something else", path.string()),
        "leave out --seq-len for data that already has samples");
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

/// What most of the arrays have, unless one is named as the data or its labels are.
std::int64_t samples_of_data(const std::map<std::string, std::int64_t>& samples, const DataOptions& options) {
  std::vector<std::string> names = {"x", "input_ids", "target"};
  for (const std::string& binding : options.bind)
    names.insert(names.begin(), binding.substr(binding.find('=') + 1));
  for (const std::string& name : names) {
    if (samples.contains(name)) return samples.at(name);
  }
  std::map<std::int64_t, int> arrays_with;
  for (const std::int64_t count : std::views::values(samples)) ++arrays_with[count];
  return std::ranges::max(std::views::values(samples), {},
                          [&](std::int64_t count) { return std::pair(arrays_with[count], count); });
}

/// Sets aside those whose samples are not the data's, such as a list of the classes.
void align_samples(std::map<std::string, std::int64_t> samples, const fs::path& path,
                   const DataOptions& options, Source& source) {
  std::erase_if(samples, [&](const auto& entry) { return source.unusable.contains(entry.first); });
  if (samples.empty()) return;
  const std::int64_t wanted = samples_of_data(samples, options);
  const std::string& example =
      std::ranges::find(samples, wanted, [](const auto& entry) { return entry.second; })->first;
  for (const auto& [name, count] : samples) {
    if (count == wanted) continue;
    source.unusable.try_emplace(name,
                                fmt::format("in {}, '{}' has {} samples but '{}' has {}", path.string(),
                                            example, wanted, name, count),
                                kOneSampleEach);
  }
}

std::optional<UserError> fault_of(const std::string& name, const Stored& stored,
                                  const std::vector<Stored>& earlier, const fs::path& path) {
  if (stored.fault) return stored.fault;
  if (stored.sizes.empty())
    return UserError(fmt::format("'{}' in {} has no samples", name, path.string()), kOneSampleEach);
  const Stored& first = earlier.empty() ? stored : earlier.front();
  if (stored.type == first.type &&
      at::IntArrayRef(stored.sizes).slice(1).equals(at::IntArrayRef(first.sizes).slice(1)))
    return std::nullopt;
  return UserError(
      fmt::format("'{}' in {} has another type or shape than in the files before it", name, path.string()),
      kOneDataSet);
}

/// Arrays of one name in several files are joined, in the order of the files.
Source join(const Paths& files, const fs::path& whole, const DataOptions& options) {
  Source source;
  std::map<std::string, std::vector<Stored>> shards;
  std::map<std::string, std::int64_t> all_samples;
  for (const fs::path& path : files) {
    source.files.emplace_back(path);
    StoredArrays arrays = read_file(path, options);
    if (options.seq_len) arrays = windows_of(arrays, *options.seq_len, path);
    std::map<std::string, std::int64_t> samples;
    for (const auto& [name, stored] : arrays) {
      if (const std::optional<UserError> fault = fault_of(name, stored, shards[name], path)) {
        source.unusable.emplace(name, *fault);
        continue;
      }
      shards[name].push_back(stored);
      all_samples[name] += samples[name] = stored.sizes[0];
    }
    align_samples(samples, path, options, source);
  }
  align_samples(all_samples, whole, options, source);
  for (auto& [name, parts] : shards) {
    if (!source.unusable.contains(name)) source.arrays[name] = stored_array(std::move(parts));
  }
  return source;
}

/// The files that make up the data in a folder. There are none where its subfolders are the classes.
Paths files_in(const fs::path& folder, const DataOptions& options) {
  Paths shards;
  Paths wholes;
  Paths records;
  for (const fs::path& entry : visible_entries(folder)) {
    const std::string extension = lower_case_extension(entry);
    const bool tokens = options.seq_len && (extension == ".bin" || extension == ".txt");
    if (tokens || extension == ".safetensors" || extension == ".npz" || extension == ".npy")
      shards.push_back(entry);
    if (extension == ".csv" || extension == ".tsv" || names_idx_images(entry)) wholes.push_back(entry);
    // `datasets` keeps what it has computed beside the data, and describes it in .json files.
    if (names_records(entry) && extension != ".json" && !entry.filename().string().starts_with("cache-"))
      records.push_back(entry);
  }
  // Records beside folders of images only describe those.
  const auto is_folder = [](const fs::path& entry) { return fs::is_directory(entry); };
  if (shards.empty() && wholes.empty() && std::ranges::none_of(visible_entries(folder), is_folder))
    shards = records;
  // So that part-2 comes before part-10.
  std::ranges::sort(
      shards, [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  const Paths& found = shards.empty() ? wholes : shards;
  const auto part_of = [&](const fs::path& path) {
    // Arrays such as x_train.npy and x_test.npy keep their names, and are not joined.
    const bool is_joined = options.seq_len || lower_case_extension(path) != ".npy";
    const std::string name = path.filename().string();
    return part_named_by(is_joined ? name : name.substr(0, name.find_first_of("_-.")));
  };
  const auto training = std::ranges::find(found, DataPart::training, part_of);
  const bool is_mixed = training != found.end() && std::ranges::any_of(found, [&](const fs::path& path) {
                          return part_of(path) == DataPart::validation || part_of(path) == DataPart::test;
                        });
  if ((shards.empty() && wholes.size() > 1) || is_mixed) {
    throw UserError(fmt::format("{} holds more than one data set", folder.string()),
                    fmt::format("name one, such as {}, or give each a folder",
                                (training != found.end() ? *training : found[0]).string()));
  }
  return found;
}

}  // namespace

Source open_source(const fs::path& path, const DataOptions& options) {
  std::error_code ignored;
  const Paths files = fs::is_directory(path, ignored) ? files_in(path, options) : Paths{path};
  if (files.empty()) {
    Source source = open_class_folders(path, options);
    if (source.arrays.empty())
      throw UserError(fmt::format("there is no data in {}", path.string()), kKindsOfData);
    return source;
  }
  if (names_records(files[0])) return open_records(files, options.encoding);
  const std::string extension = lower_case_extension(files[0]);
  return extension == ".csv" || extension == ".tsv" ? open_table(files[0], options)
                                                    : join(files, path, options);
}

}  // namespace baton
