#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace caffe2::serialize {
class PyTorchStreamReader;
}

namespace baton::exported {

/// The element type that has this number in the export schema.
c10::ScalarType scalar_type_of(int code);

struct ArchivedTensor {
  at::Tensor value;
  /// It was on the meta device, and `value` has no contents.
  bool is_meta = false;
};

/// The zip file around an exported program.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& file);
  ~Archive();

  nlohmann::json program();
  /// Parameters, buffers and constants by name, each contiguous and on a storage of its own.
  /// Names that are tied get the same tensor, unless it is on the meta device. It requires a gradient if it
  /// did at export.
  std::map<std::string, ArchivedTensor> tensors();

 private:
  at::Storage record(const std::string& name);
  nlohmann::json json_record(const std::string& name);

  std::filesystem::path file_;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> reader_;
  std::string model_name_;
};

}  // namespace baton::exported
