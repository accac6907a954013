#pragma once

#include <gmock/gmock.h>
#include <onnx/defs/parser.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "compiler/frontend/onnx/onnx_model.h"
#include "runtime/base/error/user_error.h"

namespace baton {

/// Gives each test a folder, and writes models into it from ONNX's text format.
class OnnxFiles : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "onnx-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  static onnx::ModelProto parse(const std::string& text, const std::string& producer = "", int opset = 20) {
    const std::string header = fmt::format(
        R"(<ir_version: 10, producer_name: "{}", opset_import: ["": {}, "local": 1]>)", producer, opset);
    onnx::ModelProto model;
    const auto status = onnx::OnnxParser::Parse(model, (header + text).c_str());
    EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
    return model;
  }

  std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    std::filesystem::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }
  std::filesystem::path write(const onnx::ModelProto& model) const {
    return write("model/m.onnx", model.SerializeAsString());
  }
  std::unique_ptr<Model> load(const std::string& text, const std::string& producer = "") const {
    return load_onnx(write(parse(text, producer)));
  }

  static at::Tensor run(Model& model, const at::Tensor& input, std::size_t output = 0) {
    RunObserver observer;
    return model.run({input}, observer).at(output).value;
  }

  /// The message and the help of the UserError that loading must throw.
  static std::string refusal(const std::filesystem::path& file) {
    try {
      load_onnx(file);
    } catch (const UserError& error) {
      return error.what() + ("\n" + error.help());
    }
    return "no refusal";
  }

  static std::map<std::string, ModelWeight> weights_of(const Model& model) {
    std::map<std::string, ModelWeight> weights;
    for (const ModelWeight& weight : model.weights()) weights[weight.name] = weight;
    return weights;
  }

  std::filesystem::path folder;
};

}  // namespace baton
