#include "runtime/io/data/preparation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/json.h"

namespace baton {
namespace {

using Json = nlohmann::json;

constexpr const char* kKey = "baton.preparation";

std::string text_of(const Json& value) {
  return value.empty() || value == false ? kNotGiven
                                         : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

UserError damaged(const std::filesystem::path& weights, const std::exception& error) {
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

std::vector<std::string> names_in(const Settings& settings, const std::string& list) {
  const Json names = settings.contains(list) ? json_or_null(settings.at(list)) : Json();
  if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string)) return {};
  return names;
}

Metadata metadata_of(const Settings& settings) {
  Json given;
  for (const char* name : {"--resize", "--grey", "--normalize", kClassesSetting, kColumnsSetting}) {
    const auto found = settings.find(name);
    const Json value = found == settings.end() ? Json() : json_or_null(found->second);
    if (!value.is_null()) given[name] = value;
  }
  return given.empty() ? Metadata() : Metadata{{kKey, given.dump()}};
}

Settings preparation_in(const Metadata& metadata, const std::filesystem::path& weights) {
  Settings settings;
  if (!metadata.contains(kKey)) return settings;
  try {
    for (const auto& [name, value] : parse_json(metadata.at(kKey)).get<Json::object_t>())
      settings[name] = text_of(value);
  } catch (const std::exception& error) {
    throw damaged(weights, error);
  }
  return settings;
}

void recall_preparation(const Metadata& metadata, const std::filesystem::path& weights,
                        DataOptions& options) {
  if (!metadata.contains(kKey)) return;
  try {
    const Json saved = parse_json(metadata.at(kKey));
    if (options.resize.empty()) options.resize = saved.value("--resize", options.resize);
    if (options.normalize.empty()) options.normalize = saved.value("--normalize", options.normalize);
    options.grey = options.grey || saved.value("--grey", false);
    if (saved.contains(kClassesSetting))
      options.classes = saved[kClassesSetting].get<std::vector<std::string>>();
    options.columns = saved.value(kColumnsSetting, options.columns);
  } catch (const std::exception& error) {
    throw damaged(weights, error);
  }
}

}  // namespace baton
