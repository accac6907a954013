#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include <set>

#include "compiler/frontend/onnx/loading.h"
#include "compiler/frontend/onnx/onnx_model.h"
#include "compiler/frontend/onnx/tensors.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"

namespace baton {
namespace onnx_frontend {
namespace {

/// Shape inference reads small tensors, and only from the model's own file.
constexpr std::size_t smallest_external_tensor = 1024;
constexpr std::size_t external_alignment = 4096;

/// Weights that started out equal no longer are, so each needs an initializer in place of its Identity node.
void separate_duplicates(Graph& graph) {
  onnx::GraphProto& proto = *graph.proto->mutable_graph();
  std::set<std::string> names;
  for (Stored& tensor : graph.stored) {
    if (tensor.form != Stored::Form::duplicate) continue;
    names.insert(tensor.file_name);
    tensor.proto = proto.add_initializer();
    tensor.proto->set_name(tensor.file_name);
  }
  auto& nodes = *proto.mutable_node();
  const auto is_kept = [&](const onnx::NodeProto* node) {
    return node->op_type() != "Identity" || node->output_size() != 1 || !names.contains(node->output(0));
  };
  // Moving the pointers keeps the Constant nodes, and their tensors, where they are in memory.
  const auto kept =
      std::stable_partition(nodes.pointer_begin(), nodes.pointer_end(), is_kept) - nodes.pointer_begin();
  nodes.erase(nodes.begin() + kept, nodes.end());
}

Tensor trained_value(const Stored& tensor, const std::map<std::string, Tensor>& weights) {
  Tensor value = tensor.value;
  if (const auto found = weights.find(tensor.name); found != weights.end()) {
    if (found->second.sizes() != value.sizes()) {
      throw UserError(fmt::format("the trained {} has the shape {}, and the ONNX file's has {}", tensor.name,
                                  found->second.sizes().vec(), value.sizes().vec()),
                      "use the ONNX file that the model was compiled from");
    }
    value = found->second.detach().to(at::kCPU, value.scalar_type());
  }
  return (tensor.transposed ? value.t() : value).contiguous();
}

void add_entry(onnx::TensorProto& proto, const char* key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *proto.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

void put(const Tensor& value, onnx::TensorProto& proto, AtomicFile* data, const std::string& data_name) {
  proto.mutable_dims()->Assign(value.sizes().begin(), value.sizes().end());
  proto.set_data_type(onnx_type_of(value.scalar_type()));
  proto.clear_external_data();
  proto.clear_data_location();
  if (data == nullptr || value.nbytes() < smallest_external_tensor) {
    proto.set_raw_data(bytes_of(value));
    return;
  }
  data->append(std::string(-data->size() % external_alignment, '\0'));
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  add_entry(proto, "location", data_name);
  add_entry(proto, "offset", std::to_string(data->size()));
  add_entry(proto, "length", std::to_string(value.nbytes()));
  data->append(bytes_of(value));
}

/// Separating duplicates may take a model past the 2 GiB that one file can hold.
bool needs_data_file(const Graph& graph) {
  std::size_t bytes = graph.proto->ByteSizeLong();
  for (const Stored& tensor : graph.stored) bytes += tensor.value.nbytes() + 64;
  return graph.has_external_data || bytes > std::numeric_limits<int>::max();
}

void write_copy(Graph graph, const std::map<std::string, Tensor>& weights,
                const std::filesystem::path& output) {
  separate_duplicates(graph);
  const std::filesystem::path data_path = output.string() + ".data";
  const auto data = needs_data_file(graph) ? std::make_unique<AtomicFile>(data_path) : nullptr;
  std::set<const onnx::TensorProto*> written;
  for (Stored& tensor : graph.stored) {
    if (tensor.proto == nullptr || !written.insert(tensor.proto).second) continue;
    put(trained_value(tensor, weights), *tensor.proto, data.get(), data_path.filename());
    tensor.value = Tensor();
  }
  AtomicFile model(output);
  model.append(graph.proto->SerializeAsString());
  if (data) data->commit();
  model.commit();
}

}  // namespace
}  // namespace onnx_frontend

void write_trained_onnx(const std::filesystem::path& original,
                        const std::map<std::string, at::Tensor>& weights,
                        const std::filesystem::path& output) {
  onnx_frontend::write_copy(onnx_frontend::load_graph(original).graph, weights, output);
}

}  // namespace baton
