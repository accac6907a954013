#pragma once

#include <filesystem>
#include <set>

namespace baton {

/// The files of a model's folder that belong to the model, but for its own weights: configurations,
/// tokenizer, processor, chat templates, licence, the code that those name, and the submodules of
/// sentence-transformers. The paths start from `folder`. Files that cannot be read are listed too.
std::set<std::filesystem::path> companions_in(const std::filesystem::path& folder);

/// Links are not followed, since the Hub's cache is made of links that leave the folder.
bool stays_inside(const std::filesystem::path& name);

}  // namespace baton
