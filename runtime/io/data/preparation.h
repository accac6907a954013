#pragma once

#include <map>
#include <string>

#include "runtime/io/data/dataset.h"
#include "runtime/io/safetensors/safetensors.h"

// Trained weights are only right for data that is prepared and numbered as theirs was, so they carry that
// along.
namespace baton {

/// Values by the flag or the fact that they belong to.
using Settings = std::map<std::string, std::string>;

inline constexpr const char* kNotGiven = "not given";
inline constexpr const char* kClassesSetting = "the classes";
inline constexpr const char* kColumnsSetting = "the columns";

/// Such as "--seed was 0, and is now 1".
std::string difference(const std::string& name, const std::string& before, const std::string& now);

/// --resize, --grey, --normalize, the classes and a table's columns.
Settings preparation_of(const Dataset& data);
/// The classes or the columns. Empty where there are none.
std::vector<std::string> names_in(const Settings& settings, const std::string& list);
/// For the weights that a run with these settings writes. It leaves out all but the preparation.
Metadata metadata_of(const Settings& settings);
/// Has only what was given. Throws a UserError that names `weights` if that is damaged.
Settings preparation_in(const Metadata& metadata, const std::filesystem::path& weights);
/// Fills in the options that are not given.
void recall_preparation(const Metadata& metadata, const std::filesystem::path& weights, DataOptions& options);

}  // namespace baton
