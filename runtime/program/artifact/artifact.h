#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "runtime/base/file/mapped_tensor.h"
#include "runtime/program/program.h"

namespace baton {

/// The texts that a run reads: the flags of the compilation as TOML, the class names, one a line, and the
/// titles of a table's features as JSON.
inline constexpr const char* kConfigText = "config";
inline constexpr const char* kClassesText = "classes";
inline constexpr const char* kColumnsText = "columns";

/// Whether the file starts as an artifact does.
bool is_artifact(const std::filesystem::path& path);

/// Asks `contents` for one weight at a time, and never for a meta one. The file appears at `path` whole or
/// not at all.
void write_artifact(const std::filesystem::path& path, const Program& program,
                    const std::map<std::string, std::string>& texts,
                    const std::function<at::Tensor(const Weight&)>& contents);

/// A compiled model's file. Each part is read and checked when it is asked for; damage is a UserError.
class Artifact {
 public:
  explicit Artifact(const std::filesystem::path& path) : Artifact(path, path.string()) {}
  /// `name` stands for the file in messages.
  Artifact(const std::filesystem::path& path, const std::string& name);

  const Program& program() const;
  std::optional<std::string> text(const std::string& name) const;
  /// The initial contents of `program().weights[index]`, which is not on the meta device. Only `verify`
  /// checks them.
  MappedTensor weight(int index) const;
  /// Checks every part's checksum.
  void verify() const;
  /// Of the program and the weights: what decides the result of training.
  std::uint64_t fingerprint() const;
  /// The version of LibTorch that compiled the model.
  const std::string& torch_version() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace baton
