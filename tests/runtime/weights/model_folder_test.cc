#include "runtime/io/weights/model_folder.h"

#include <ATen/ATen.h>

#include <fstream>

#include "runtime/io/weights/config_text.h"
#include "runtime/io/weights/model_writer.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class ModelFolder : public testing::Test {
 protected:
  ModelFolder() {
    add("config.json", "{}");
    write_safetensors(base / "model.safetensors", {{"w", at::zeros({2})}});
  }

  void add(const fs::path& name, const std::string& text = "") const {
    fs::create_directories((base / name).parent_path());
    write_text_file(base / name, text);
  }
  GivenWeights open() const {
    return {{base}, {{.name = "w", .type = TensorType::fixed(DType::f32, {2})}}, {Need::required}};
  }
  void write(const GivenWeights& given, float value) const {
    ModelWriter(result, given).finish(source_of_tensors([&](int /*weight*/) {
      return at::full({2}, value);
    }));
  }
  std::vector<std::string> written() const {
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(result)) {
      if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(result));
    }
    return names;
  }
  static float value_in(const fs::path& folder) {
    return read_safetensors(folder / "model.safetensors").at("w")[0].item<float>();
  }

  fs::path base = scratch_folder() / "base";
  fs::path result = base.parent_path() / "model";
};

TEST_F(ModelFolder, TakesAlongWhatBelongsToTheModelAndNoMore) {
  add("config.json", R"({"limit": Infinity, "auto_map": {"AutoModel": "owner/name--modeling_x.Model"}})");
  add("modeling_x.py", "from .layers import Block\n");
  add("modules.json", R"([{"path": ""}, {"path": "2_Dense"}, {"path": "a/../.."}])");
  for (const char* name :
       {"layers.py", "vocab.txt", "LICENSE", "2_Dense/config.json", "2_Dense/model.safetensors",
        "2_Dense/notes.txt", "train.py", "train.json", "train.txt", "licenses.csv", ".env", "prod.env",
        "aws_config.json", "data/vocab.txt", "pytorch_model.bin"})
    add(name);
  write(open(), 1);
  EXPECT_THAT(written(), UnorderedElementsAre("config.json", "model.safetensors", "modeling_x.py",
                                              "layers.py", "modules.json", "vocab.txt", "LICENSE",
                                              "2_Dense/config.json", "2_Dense/model.safetensors"));
}

TEST_F(ModelFolder, KeepsWhatTheUserAddedToAnEarlierResult) {
  add("vocab.txt");
  write(open(), 1);
  write_text_file(result / "README.md", "mine");
  fs::remove(base / "vocab.txt");
  write(open(), 2);
  EXPECT_THAT(written(), UnorderedElementsAre("config.json", "model.safetensors", "README.md"));
  EXPECT_EQ(value_in(result), 2);
}

TEST_F(ModelFolder, AFailedCopyIsAnErrorAndLosesNoWeights) {
  add("tokenizer.json");
  const GivenWeights given = open();
  write(given, 1);
  fs::remove(base / "tokenizer.json");
  EXPECT_THAT(refusal_of([&] { check_companions(*given.model_folder()); }), HasSubstr("tokenizer.json"));
  EXPECT_THAT(refusal_of([&] { write(given, 2); }), HasSubstr("tokenizer.json"));
  EXPECT_EQ(value_in(result), 1);
  EXPECT_EQ(value_in(result.string() + ".incomplete"), 2);
}

TEST(ConfigText, ItsTypeHoldsTheModels) {
  EXPECT_EQ(
      with_dtype_to_hold(R"({"torch_dtype": "bfloat16", "text": {"dtype":"float16"}})", at::kFloat, true),
      R"({"torch_dtype": "float32", "text": {"dtype":"float32"}})");
  EXPECT_EQ(with_dtype_to_hold(R"({"dtype": "bfloat16"})", at::kHalf, true), R"({"dtype": "float16"})");
  EXPECT_EQ(with_dtype_to_hold(R"({"dtype": "float32"})", at::kBFloat16, false), R"({"dtype": "float32"})");
  EXPECT_EQ(with_dtype_to_hold("{\"a\": 1\n}", at::kFloat, true), "{\"a\": 1,\n  \"dtype\": \"float32\"\n}");
}

TEST(ConfigText, LosesOnlyAbsolutePaths) {
  EXPECT_EQ(
      without_absolute_paths(R"({"_name_or_path": "/a/b", "vocab_file": "/a/v", "sep": "/", "x_file": "x"})"),
      R"({"_name_or_path": "", "vocab_file": null, "sep": "/", "x_file": "x"})");
}

}  // namespace
}  // namespace baton
