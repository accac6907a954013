#include "tests/compiler/frontend/onnx/model_files.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* scaling = "g (float[N,2] x) => (float[N,2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }";

class BadOnnxFiles : public OnnxFiles {
 protected:
  fs::path with_external_weight(const std::string& location, const std::string& offset = "0") const {
    onnx::ModelProto model = parse(scaling);
    onnx::TensorProto& weight = *model.mutable_graph()->mutable_initializer(0);
    weight.clear_float_data();
    weight.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location), std::pair("offset", offset)}) {
      onnx::StringStringEntryProto& entry = *weight.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    return write(model);
  }

  static std::string weight_bytes() {
    const std::array<float, 2> values = {2, 3};
    return {reinterpret_cast<const char*>(values.data()), sizeof(values)};
  }
  static bool scales_by_the_weight(const fs::path& file) {
    return run(*load_onnx(file), at::ones({1, 2})).equal(at::tensor({2.0F, 3.0F}).unsqueeze(0));
  }
};

TEST_F(BadOnnxFiles, AFileCutAnywhereIsRefused) {
  onnx::ModelProto model = parse(scaling);
  model.mutable_opset_import()->RemoveLast();
  const std::string bytes = model.SerializeAsString();
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_THAT(refusal(write("cut.onnx", bytes.substr(0, length))), HasSubstr("cut.onnx")) << length;
  }
}

TEST_F(BadOnnxFiles, AChangedByteGivesAModelOrAUserError) {
  const std::string bytes = parse(R"(
    g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
      c = Constant <value = bool {1}> ()
      t = Transpose <perm = [1, 0]> (w)
      p = MatMul(x, t)
      s = Add(p, b)
      y = If(c) <then_branch = a () => (float[N,2] r) { r = local.f(s) }, else_branch = e () => (float[N,2] s) {}>
    }
    <domain: "local", opset_import: ["": 20]> f (v) => (u) { u = Relu(v) })",
                                  "pytorch")
                                .SerializeAsString();
  int refused = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    for (const int change : {1, 2, 8, 0x80}) {
      std::string changed = bytes;
      changed[at] = static_cast<char>(changed[at] ^ change);
      refused += refusal(write("changed.onnx", changed)) != "no refusal";
    }
  }
  EXPECT_GT(refused, std::ssize(bytes));
}

TEST_F(BadOnnxFiles, AShapeThatTheBytesDoNotFillIsRefused) {
  for (const std::int64_t size : {3L, -2L, 1L << 40, 1L << 62}) {
    onnx::ModelProto model = parse(scaling);
    model.mutable_graph()->mutable_initializer(0)->set_dims(0, size);
    EXPECT_THAT(refusal(write(model)), HasSubstr("the tensor w")) << size;
  }
}

TEST_F(BadOnnxFiles, AValueWithoutASourceIsNamed) {
  EXPECT_THAT(refusal(write(parse("g (float[1] x) => (float[1] y) { y = Add(x, ghost) }"))),
              HasSubstr("ghost"));
}

TEST_F(BadOnnxFiles, AnOpsetThatIsTooNewOrTooOldIsRefused) {
  EXPECT_THAT(refusal(write(parse(scaling, "", 99))), HasSubstr("opset 99"));
  EXPECT_THAT(refusal(write(parse(scaling, "", 6))),
              AllOf(HasSubstr("Mul of opset 6"), HasSubstr("version_converter")));
}

TEST_F(BadOnnxFiles, FunctionsThatNeverEndOrMultiplyAreRefused) {
  const std::string graph = "g (float[1] x) => (float[1] y) { y = local.f0(x) }";
  const std::string header = R"(<domain: "local", opset_import: ["": 20, "local": 1]>)";
  EXPECT_THAT(refusal(write(parse(graph + header + "f0 (a) => (b) { b = local.f0(a) }"))),
              HasSubstr("nested"));
  std::string doubling = graph + header + "f40 (a) => (a) {}";
  for (int i = 0; i < 40; ++i) {
    doubling +=
        fmt::format("{0} f{1} (a) => (c) {{ b = local.f{2}(a) c = local.f{2}(b) }}", header, i, i + 1);
  }
  EXPECT_THAT(refusal(write(parse(doubling))), HasSubstr("expand to more than"));
}

TEST_F(BadOnnxFiles, ALoopThatNeverEndsIsRefused) {
  const auto model = load(R"(g (float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] v) {}> })");
  EXPECT_THROW(run(*model, at::ones({1})), UserError);
}

TEST_F(BadOnnxFiles, AllUnsupportedOperatorsAreListedWithCountAndPlace) {
  const std::string message = refusal(write(parse(R"(g (float[1] x) => (float[1] y) {
    ["/a/Odd"] p = local.Odd(x)
    ["/b/Unique"] q = Unique(p)
    ["/c/Odd"] y = local.Odd(q) })")));
  EXPECT_THAT(message,
              AllOf(HasSubstr("local.Odd  2 uses, the first in a"), HasSubstr("Unique     1 use, in b")));
}

TEST_F(BadOnnxFiles, ExternalDataIsReadAtAnyOffsetAndFromASubfolder) {
  write("model/data/w.bin", "x" + weight_bytes());
  EXPECT_TRUE(scales_by_the_weight(with_external_weight("data/w.bin", "1")));
}

TEST_F(BadOnnxFiles, ExternalDataCannotLeaveTheFolder) {
  const fs::path outside = write("outside.bin", weight_bytes());
  fs::create_directories(folder / "model");
  fs::create_symlink(outside, folder / "model/link.bin");
  fs::create_directory_symlink(folder, folder / "model/up");
  for (const std::string location :
       {"../outside.bin", "a/../../outside.bin", outside.c_str(), "link.bin", "up/outside.bin", ""}) {
    EXPECT_THAT(refusal(with_external_weight(location)), HasSubstr("outside the model's folder")) << location;
  }
}

TEST_F(BadOnnxFiles, ADownloadCacheMayLinkTheModelAndItsData) {
  fs::create_directories(folder / "snapshot");
  fs::create_symlink(with_external_weight("w.bin"), folder / "snapshot/m.onnx");
  fs::create_symlink(write("model/blob", weight_bytes()), folder / "snapshot/w.bin");
  EXPECT_TRUE(scales_by_the_weight(folder / "snapshot/m.onnx"));
}

TEST_F(BadOnnxFiles, ExternalDataThatIsMissingOrShortIsRefused) {
  EXPECT_THAT(refusal(with_external_weight("w.bin")), HasSubstr("keep w.bin beside"));
  write("model/w.bin", weight_bytes());
  for (const char* offset : {"4", "-4", "9223372036854775807", "99999999999999999999", "four"}) {
    EXPECT_THAT(refusal(with_external_weight("w.bin", offset)), HasSubstr("offset")) << offset;
  }
}

}  // namespace
}  // namespace baton
