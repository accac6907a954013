#include "compiler/frontend/onnx/model_proto.h"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"

namespace baton::onnx_frontend {
namespace {

constexpr int oldest_opset = 11;
constexpr int newest_opset = 27;

}  // namespace

std::shared_ptr<onnx::ModelProto> parse_model(const std::filesystem::path& file) {
  const InputFile checked(file, "pass the path of an ONNX file");
  TORCH_CHECK(checked.size() <= std::numeric_limits<int>::max(),
              "it is larger than the 2 GiB that the format allows");
  // A stream, unlike a mapping, keeps the file's bytes from being in memory twice.
  std::ifstream stream(file, std::ios::binary);
  auto model = std::make_shared<onnx::ModelProto>();
  TORCH_CHECK(model->ParseFromIstream(&stream), "it is cut short or damaged");
  TORCH_CHECK(model->graph().output_size() > 0, "it holds no graph with an output");
  return model;
}

std::string domain_of(const std::string& spelling) { return spelling == "ai.onnx" ? "" : spelling; }

Opsets opsets_of(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const auto& import : imports) {
    const std::string domain = domain_of(import.domain());
    if (domain.empty() && (import.version() < 1 || import.version() > newest_opset)) {
      throw UserError(fmt::format("the model uses ONNX opset {}, and Baton reads {} to {}", import.version(),
                                  oldest_opset, newest_opset),
                      "export it with one of those as opset_version");
    }
    opsets[domain] = static_cast<int>(import.version());
  }
  return opsets;
}

bool has_known_definition(const std::string& op, int opset) {
  // Opset 11 only added negative axes to it.
  if (op == "Scan") return opset >= 9;
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset);
  return schema != nullptr && schema == onnx::OpSchemaRegistry::Schema(op, std::max(opset, oldest_opset));
}

void verify(const onnx::NodeProto& node, int opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  if (schema != nullptr && !schema->Deprecated()) schema->Verify(node);
}

ModelInput declared_input(const onnx::ValueInfoProto& info) {
  if (!info.type().has_tensor_type()) {
    throw UserError(fmt::format("the input {} is not a tensor, and Baton feeds only tensors", info.name()),
                    "export the model with one input for each tensor");
  }
  const onnx::TypeProto::Tensor& type = info.type().tensor_type();
  ModelInput input{.name = info.name(), .dtype = scalar_type_of(type.elem_type())};
  if (!type.has_shape()) return input;
  input.sizes.emplace();
  for (const auto& axis : type.shape().dim()) {
    if (axis.has_dim_param()) input.open_axes[input.sizes->size()] = {.symbol = axis.dim_param()};
    input.sizes->push_back(axis.has_dim_value() ? std::max<std::int64_t>(axis.dim_value(), -1) : -1);
  }
  return input;
}

std::string_view metadata(const google::protobuf::RepeatedPtrField<onnx::StringStringEntryProto>& entries,
                          std::string_view key) {
  for (const auto& entry : entries) {
    if (entry.key() == key) return entry.value();
  }
  return {};
}

}  // namespace baton::onnx_frontend
