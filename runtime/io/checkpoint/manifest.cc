#include "runtime/io/checkpoint/manifest.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>

#include "runtime/base/file/atomic_file.h"
#include "runtime/base/file/input_file.h"
#include "runtime/base/text/json.h"
#include "runtime/io/checkpoint/damaged.h"
#include "runtime/io/checkpoint/version1.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr int kVersion = 3;
constexpr std::uint64_t kLongestManifest = 100'000'000;
constexpr double kMostElements = 1e17;
constexpr const char* kRestore = "restore the checkpoint from a copy";
// In the order of WeightRole.
constexpr std::array<std::string_view, 3> kRoleNames = {"trained", "frozen", "buffer"};

std::string text_of(const json& value, int indent = -1) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace);
}

std::string checksum_of(const json& contents) {
  const std::string text = text_of(contents);
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

Weight weight_from(const json& entry) {
  const std::optional<DType> dtype = dtype_named(entry.at("dtype").get<std::string>());
  const auto* role = std::ranges::find(kRoleNames, entry.at("role").get<std::string>());
  const auto shape = entry.at("shape").get<std::vector<std::int64_t>>();
  double elements = 1;
  for (const std::int64_t size : shape)
    elements *= size < 0 ? kMostElements : std::max(1.0, static_cast<double>(size));
  if (!dtype || role == kRoleNames.end() || elements >= kMostElements)
    throw std::invalid_argument("a weight is not valid");
  return {.name = entry.at("name"),
          .aliases = entry.at("aliases"),
          .type = TensorType::fixed(*dtype, shape),
          .role = static_cast<WeightRole>(role - kRoleNames.begin())};
}

CheckpointManifest manifest_from(const json& contents) {
  CheckpointManifest manifest{.step = contents.at("step"), .settings = contents.at("settings")};
  for (const json& entry : contents.at("weights")) manifest.weights.push_back(weight_from(entry));
  for (const json& entry : contents.at("shares")) {
    manifest.shards.push_back(
        {entry.at("bytes"), std::stoull(entry.at("xxh3").get<std::string>(), nullptr, 16)});
  }
  if (manifest.step < 1) throw std::invalid_argument("the step is not valid");
  return manifest;
}

}  // namespace

ShardFile ShardFile::of(const std::filesystem::path& path) {
  const InputFile file(path, kRestore);
  return {file.size(), file.checksum().value()};
}

std::filesystem::path manifest_path(const std::filesystem::path& checkpoint) {
  return checkpoint / "manifest.json";
}

std::filesystem::path position_path(const std::filesystem::path& checkpoint) {
  return checkpoint / "loader.json";
}

std::filesystem::path shard_path(const std::filesystem::path& checkpoint, std::size_t rank) {
  return checkpoint / fmt::format("rank-{}.safetensors", rank);
}

void write_manifest(const std::filesystem::path& checkpoint, const CheckpointManifest& manifest) {
  json contents = {{"version", kVersion},
                   {"step", manifest.step},
                   {"settings", manifest.settings},
                   {"weights", json::array()},
                   {"shares", json::array()}};
  for (const Weight& weight : manifest.weights) {
    if (weight.role == WeightRole::constant) continue;
    contents["weights"].push_back({{"name", weight.name},
                                   {"aliases", weight.aliases},
                                   {"dtype", name_of(weight.type.dtype)},
                                   {"shape", weight.type.sizes(0)},
                                   {"role", kRoleNames.at(static_cast<std::size_t>(weight.role))}});
  }
  for (const ShardFile& shard : manifest.shards) {
    contents["shares"].push_back({{"bytes", shard.bytes}, {"xxh3", fmt::format("{:016x}", shard.checksum)}});
  }
  contents["xxh3"] = checksum_of(contents);
  AtomicFile file(manifest_path(checkpoint));
  file.append(text_of(contents, 1) + "\n");
  file.commit();
}

CheckpointManifest read_manifest(const std::filesystem::path& checkpoint) {
  const InputFile file(manifest_path(checkpoint), "pass a folder that a run with --save-every wrote");
  if (file.size() > kLongestManifest) throw DamagedCheckpoint(checkpoint, "its manifest is too long");
  std::string text(file.size(), '\0');
  file.read(0, text);
  json contents = json_or_null(text);
  if (!contents.is_object()) throw DamagedCheckpoint(checkpoint, "its manifest is no JSON object");
  const json checksum = contents["xxh3"];
  contents.erase("xxh3");
  if (checksum != checksum_of(contents))
    throw DamagedCheckpoint(checkpoint, "the checksum of its manifest is wrong");
  if (!contents["version"].is_number_integer() || contents["version"] < 1 || contents["version"] > kVersion) {
    throw UserError(
        fmt::format("the checkpoint {} has format version {}, but this Baton reads up to version {}",
                    checkpoint.string(), text_of(contents["version"]), kVersion),
        "use the Baton that wrote it");
  }
  try {
    return contents["version"] == 1 ? version1::upgraded(manifest_from(contents)) : manifest_from(contents);
  } catch (const std::exception& error) {
    throw DamagedCheckpoint(checkpoint, fmt::format("in its manifest, {}", error.what()));
  }
}

}  // namespace baton
