#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string_view>

namespace onnx {
class TensorProto;
}

namespace baton::onnx_frontend {

/// Turns the tensors of one model file into ATen's, without a second copy of their bytes.
class TensorReader {
 public:
  explicit TensorReader(std::filesystem::path model_file) : model_file_(std::move(model_file)) {}

  /// Takes the bytes out of `proto`, or maps them from the file that it names. That file must lie in the
  /// model's folder. Changing the tensor does not change it.
  at::Tensor take(onnx::TensorProto& proto);
  bool found_external_data() const { return !mapped_.empty(); }

 private:
  std::filesystem::path confined(const std::string& location, const std::string& tensor_name) const;
  at::Tensor external_bytes(const onnx::TensorProto& proto, std::int64_t count);

  std::filesystem::path model_file_;
  std::map<std::filesystem::path, at::Tensor> mapped_;
};

/// The bytes of a contiguous tensor.
std::string_view bytes_of(const at::Tensor& tensor);

}  // namespace baton::onnx_frontend
