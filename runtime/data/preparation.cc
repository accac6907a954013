#include "runtime/data/preparation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runtime/error/user_error.h"

namespace baton {
namespace {

using Json = nlohmann::json;

constexpr const char* kKey = "baton.preparation";

std::string text_of(const Json& value) {
  return value.empty() || value == false ? kNotGiven
                                         : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

UserError damaged(const std::filesystem::path& weights, const Json::exception& error) {
  return {fmt::format("the metadata '{}' of {} is damaged: {}", kKey, weights.string(), error.what()),
          "save the weights again without it"};
}

}  // namespace

std::string difference(const std::string& name, const std::string& before, const std::string& now) {
  constexpr int kMostShown = 200;
  const bool is_list = name == kClassesSetting || name == kColumnsSetting;
  return fmt::format("{} {} {:.{}}, and {} now {:.{}}", name, is_list ? "were" : "was", before, kMostShown,
                     is_list ? "are" : "is", now, kMostShown);
}

Settings preparation_of(const Dataset& data) {
  const DataOptions& options = data.options();
  std::vector<std::int64_t> sides = options.resize;
  if (sides.size() == 1) sides.push_back(sides[0]);
  return {{"--resize", text_of(sides)},
          {"--grey", text_of(options.grey)},
          {"--normalize", text_of(options.normalize)},
          {kClassesSetting, text_of(data.classes())},
          {kColumnsSetting, text_of(data.columns())}};
}

Metadata metadata_of(const Settings& settings) {
  Json given;
  for (const char* name : {"--resize", "--grey", "--normalize", kClassesSetting, kColumnsSetting}) {
    const auto found = settings.find(name);
    if (found != settings.end() && Json::accept(found->second)) given[name] = Json::parse(found->second);
  }
  return given.empty() ? Metadata() : Metadata{{kKey, given.dump()}};
}

Settings preparation_in(const Metadata& metadata, const std::filesystem::path& weights) {
  Settings settings;
  if (!metadata.contains(kKey)) return settings;
  try {
    for (const auto& [name, value] : Json::parse(metadata.at(kKey)).get<Json::object_t>())
      settings[name] = text_of(value);
  } catch (const Json::exception& error) {
    throw damaged(weights, error);
  }
  return settings;
}

void recall_preparation(const Metadata& metadata, const std::filesystem::path& weights,
                        DataOptions& options) {
  if (!metadata.contains(kKey)) return;
  try {
    const Json saved = Json::parse(metadata.at(kKey));
    if (options.resize.empty()) options.resize = saved.value("--resize", options.resize);
    if (options.normalize.empty()) options.normalize = saved.value("--normalize", options.normalize);
    options.grey = options.grey || saved.value("--grey", false);
    if (saved.contains(kClassesSetting))
      options.classes = saved[kClassesSetting].get<std::vector<std::string>>();
  } catch (const Json::exception& error) {
    throw damaged(weights, error);
  }
}

}  // namespace baton
