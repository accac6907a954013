// Runs the node test cases of the pinned ONNX Python package, for every operator that Baton supports.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <onnx/onnx_pb.h>

#include "compiler/frontend/onnx/onnx_model.h"
#include "compiler/frontend/onnx/tensors.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// The package lies in the same environment as the library that this test is linked with.
fs::path cases_folder() {
  Dl_info library{};
  dladdr(dlsym(RTLD_DEFAULT, "_ZN4onnx10ModelProto5ClearEv"), &library);
  for (const auto& entry : fs::directory_iterator(fs::path(library.dli_fname).parent_path())) {
    const fs::path folder = entry.path() / "site-packages/onnx/backend/test/data";
    if (fs::is_directory(folder)) return folder;
  }
  throw std::runtime_error("the onnx Python package is not installed");
}

template <typename Message>
Message parsed(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  Message message;
  EXPECT_TRUE(message.ParseFromIstream(&stream)) << file;
  return message;
}

/// A tensor of one of the types that docs/onnx.md lists.
bool is_supported(const onnx::ValueInfoProto& value) {
  using T = onnx::TensorProto;
  static const std::set<int> types = {T::FLOAT, T::DOUBLE, T::FLOAT16, T::BFLOAT16, T::BOOL,
                                      T::UINT8, T::INT8,   T::INT16,   T::INT32,    T::INT64};
  return types.contains(value.type().tensor_type().elem_type());
}

void add_operators(const onnx::GraphProto& graph, std::set<std::string>& operators) {
  for (const onnx::NodeProto& node : graph.node()) {
    operators.insert(node.domain() + node.op_type());
    for (const onnx::AttributeProto& attribute : node.attribute()) add_operators(attribute.g(), operators);
  }
}

/// These expect the very numbers that NumPy draws.
bool is_random(const std::string& name) {
  return name.starts_with("test_bernoulli") ||
         (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos);
}

at::Tensor tensor_in(const fs::path& folder, const char* kind, std::size_t index) {
  const fs::path file = folder / "test_data_set_0" / fmt::format("{}_{}.pb", kind, index);
  auto proto = parsed<onnx::TensorProto>(file);
  return onnx_frontend::TensorReader(file).take(proto);
}

/// The tolerances are those of ONNX's own runner.
void run_case(const fs::path& folder, const onnx::GraphProto& graph) {
  const auto model = load_onnx(folder / "model.onnx");
  std::vector<at::Tensor> inputs(model->inputs().size());
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = tensor_in(folder, "input", i);
  RunObserver observer;
  const std::vector<ModelOutput> outputs = model->run(inputs, observer);
  ASSERT_EQ(outputs.size(), graph.output_size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const at::Tensor expected = tensor_in(folder, "output", i);
    const at::Tensor& actual = outputs[i].value;
    ASSERT_EQ(actual.scalar_type(), expected.scalar_type());
    ASSERT_EQ(actual.sizes(), expected.sizes());
    const double relative = expected.scalar_type() == at::kBFloat16 ? 1.0 / 64 : 1e-3;
    // The expected values of these cases hold float32 noise of up to 2e-6 where the exact result is zero.
    const double absolute = folder.filename().string().starts_with("test_dft_inverse") ? 2e-6 : 1e-7;
    EXPECT_TRUE(
        actual.to(at::kDouble).allclose(expected.to(at::kDouble), relative, absolute, /*equal_nan=*/true))
        << "output " << i << " is off by "
        << (actual.to(at::kDouble) - expected.to(at::kDouble)).abs().max().item();
  }
}

std::vector<fs::path> all_cases() {
  std::vector<fs::path> cases;
  for (const char* kind : {"node", "simple"}) {
    std::ranges::copy(fs::directory_iterator(cases_folder() / kind), std::back_inserter(cases));
  }
  return cases;
}

TEST(OnnxNodeCases, PassForEverySupportedOperator) {
  const std::vector<std::string> supported = supported_onnx_operators();
  std::set<std::string> untested(supported.begin(), supported.end());
  int count = 0;
  for (const fs::path& folder : all_cases()) {
    const auto model = parsed<onnx::ModelProto>(folder / "model.onnx");
    const onnx::GraphProto& graph = model.graph();
    std::set<std::string> operators;
    add_operators(graph, operators);
    if (!std::ranges::includes(supported, operators) || !std::ranges::all_of(graph.input(), is_supported) ||
        !std::ranges::all_of(graph.output(), is_supported) || is_random(folder.filename())) {
      continue;
    }
    // Scan had other operands in opset 8, which Baton does not read.
    if (operators.contains("Scan") && model.opset_import(0).version() == 8) continue;
    SCOPED_TRACE(folder.filename().string());
    try {
      run_case(folder, graph);
    } catch (const std::exception& error) {
      ADD_FAILURE() << message_of(error);
    }
    for (const std::string& name : operators) untested.erase(name);
    ++count;
  }
  fmt::print("{} node cases for {} operators\n", count, supported.size() - untested.size());
  // ONNX has no usable case for these, so graphs_test.cc has its own.
  EXPECT_EQ(untested, (std::set<std::string>{"Bernoulli", "GlobalLpPool", "Optional", "RandomNormal",
                                             "RandomNormalLike", "RandomUniform", "RandomUniformLike"}));
}

TEST(OnnxNodeCases, TheDocsListTheSupportedOperators) {
  std::ifstream page("docs/onnx.md");
  std::string line;
  while (std::getline(page, line) && !line.starts_with("| Family |")) {
  }
  std::getline(page, line);
  std::vector<std::string> listed;
  while (std::getline(page, line) && line.starts_with('|')) {
    std::istringstream names(line.substr(line.find('|', 1) + 1));
    for (std::string name; names >> name && name != "|";) listed.push_back(name.substr(0, name.find(',')));
  }
  std::ranges::sort(listed);
  EXPECT_EQ(listed, supported_onnx_operators());
}

}  // namespace
}  // namespace baton
