#include "runtime/io/weights/companions.h"

#include <algorithm>
#include <fstream>
#include <regex>
#include <sstream>
#include <vector>

namespace baton {
namespace {

namespace fs = std::filesystem;

/// By name and not by extension, since data and secrets also come as .json, .txt and .py.
bool is_standard(const std::string& name) {
  static const std::regex kNames(
      R"((|generation_|tokenizer_|(audio_tokenizer|(video_|image_)?(pre)?processor)_|router_)config\.json)"
      R"(|sentence_[\w-]+_config\.json|config_sentence_transformers\.json|modules\.json)"
      R"(|(tokenizer|tekken|special_tokens_map|added_tokens|normalizer|emoji|byte_maps)\.json)"
      R"(|(entity_|target_)?vocab(-src|-tgt)?\.json|word_(shape|pronunciation)\.json)"
      R"(|(vocab|merges|dict)\.txt|bpe\.codes|prophetnet\.tokenizer|(source|target)\.spm|.+\.tiktoken)"
      R"(|(tokenizer|tiktoken|spiece|spm|spm_char|sentencepiece(\.bpe)?)\.model(\.v\d+)?)"
      R"(|chat_template\.(jinja|json))"
      R"(|([A-Z]+[_-])?(LICEN[CS]E|NOTICE|COPYING|USE_POLICY)([_-][A-Z0-9-]+)?(\.md|\.txt)?)"
      R"(|[Ll]icen[cs]e(\.md|\.txt)?)");
  return std::regex_match(name, kNames);
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!entry.is_directory(ignored)) names.push_back(entry.path().filename());
  }
  return names;
}

/// The first group of each match. The files are searched as text, since Python writes JSON with `Infinity`.
std::vector<std::string> mentions(const fs::path& file, const std::regex& pattern) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return {};
  std::ostringstream contents;
  contents << std::ifstream(file).rdbuf();
  const std::string text = std::move(contents).str();
  return {std::sregex_token_iterator(text.begin(), text.end(), pattern, 1), std::sregex_token_iterator()};
}

void add_if_present(const fs::path& folder, const fs::path& name, std::set<fs::path>& found) {
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(folder / name, ignored))) found.insert(name);
}

/// With the modules that it imports from its folder, and the vocabulary files that it names.
void add_code(const fs::path& folder, const std::string& module, std::set<fs::path>& found) {
  static const std::regex kImport(R"((?:from \. import |from \.|import \.)(\w{1,200}))");
  static const std::regex kVocabulary(R"(_file["']: ["'](\w[\w.-]{0,200})["'])");
  const fs::path file = module + ".py";
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(folder / file, ignored)) || !found.insert(file).second) return;
  for (const std::string& imported : mentions(folder / file, kImport)) add_code(folder, imported, found);
  if (!module.starts_with("tokeniz")) return;
  for (const std::string& name : mentions(folder / file, kVocabulary)) add_if_present(folder, name, found);
}

/// Its weights are no part of the model that was trained, so they are not stale.
void add_submodule(const fs::path& folder, const fs::path& path, std::set<fs::path>& found) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder / path, ignored)) {
    const std::string name = entry.path().filename();
    if (is_standard(name) || name == "model.safetensors" || name == "pytorch_model.bin")
      found.insert(entry.path().lexically_relative(folder));
  }
}

}  // namespace

bool stays_inside(const fs::path& name) {
  return !name.empty() && name.is_relative() && std::ranges::count(name, "..") == 0;
}

std::set<fs::path> companions_in(const fs::path& folder) {
  // As auto_map and modules.json name a class: "module.Class", or "owner/repository--module.Class".
  static const std::regex kClass(R"((?:"|--)(\w{1,200})\.[A-Z]\w{0,200}")");
  static const std::regex kSubmodule(R"re("path" ?: ?"(\w[^"]{0,200})")re");
  std::set<fs::path> found;
  for (const std::string& name : names_in(folder)) {
    if (!is_standard(name)) continue;
    found.insert(name);
    if (!name.ends_with("config.json") && name != "modules.json") continue;
    for (const std::string& module : mentions(folder / name, kClass)) add_code(folder, module, found);
  }
  const fs::path templates = "additional_chat_templates";
  for (const std::string& name : names_in(folder / templates)) {
    if (name.ends_with(".jinja")) found.insert(templates / name);
  }
  for (const std::string& path : mentions(folder / "modules.json", kSubmodule)) {
    if (stays_inside(path)) add_submodule(folder, path, found);
  }
  return found;
}

}  // namespace baton
