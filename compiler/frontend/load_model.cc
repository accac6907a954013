#include <caffe2/serialize/inline_container.h>

#include "compiler/frontend/exported/exported_model.h"
#include "compiler/frontend/frontend.h"
#include "compiler/frontend/onnx/onnx_model.h"
#include "compiler/frontend/torchscript/script_model.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr const char* kFormats =
    "save the model with torch.export.save, torch.jit.save or torch.onnx.export; see docs/exporting.md";

std::unique_ptr<Model> load_archive(const std::filesystem::path& file) {
  std::vector<std::string> records;
  try {
    records = caffe2::serialize::PyTorchStreamReader(file.string()).getAllRecords();
  } catch (const std::exception&) {
    throw UserError(
        fmt::format("the model file {} is damaged, or is a zip archive that PyTorch did not write",
                    file.string()),
        fmt::format("copy it again, or {}", kFormats));
  }
  const auto has = [&](std::string_view record) {
    return std::ranges::find(records, record) != records.end();
  };
  if (has("constants.pkl")) return load_torchscript(file);
  if (!has("data.pkl")) return load_exported(file);
  throw UserError(fmt::format("{} was written by torch.save, so it holds no graph", file.string()), kFormats);
}

}  // namespace

std::unique_ptr<Model> load_model(const std::filesystem::path& file) {
  std::error_code error;
  const std::string extension = file.extension().string();
  const bool is_folder = std::filesystem::is_directory(file, error);
  if (is_folder || (std::filesystem::exists(file, error) &&
                    (extension == ".safetensors" || file.string().ends_with(".index.json")))) {
    throw UserError(fmt::format("{} {}, and no model file with a graph", file.string(),
                                is_folder ? "is a folder" : "holds weights"),
                    fmt::format("export the model with torch.export, pass that file, and give the weights as "
                                "--init-from {}; see docs/pretrained.md",
                                file.string()));
  }
  if (!std::filesystem::is_regular_file(file, error)) {
    throw UserError(fmt::format("there is no model file {}", file.string()), "check the path");
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream)
    throw UserError(fmt::format("cannot read the model file {}", file.string()), "check its permissions");
  std::string start(4, '\0');
  stream.read(start.data(), std::ssize(start));
  if (start == "PK\3\4") return load_archive(file);
  // An ONNX file has no signature, but protobuf writes its first field, the IR version, first.
  if (start[0] == '\x08' || file.extension() == ".onnx") return load_onnx(file);
  throw UserError(
      fmt::format("the model file {} is not TorchScript, ONNX or a torch.export archive", file.string()),
      kFormats);
}

}  // namespace baton
