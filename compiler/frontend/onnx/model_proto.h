#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <map>

#include "compiler/frontend/onnx/graph.h"

namespace baton::onnx_frontend {

using Opsets = std::map<std::string, int>;

std::shared_ptr<onnx::ModelProto> parse_model(const std::filesystem::path& file);

/// By domain. ONNX's own has the empty name.
Opsets opsets_of(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);
std::string domain_of(const std::string& spelling);

/// Whether `opset` defines the operator as one of the opsets that the handlers are written for does.
bool has_known_definition(const std::string& op, int opset);
/// Throws if the node's inputs, outputs or attributes break its operator's definition.
void verify(const onnx::NodeProto& node, int opset);

ModelInput declared_input(const onnx::ValueInfoProto& info);
/// Empty if there is no such entry.
std::string_view metadata(const google::protobuf::RepeatedPtrField<onnx::StringStringEntryProto>& entries,
                          std::string_view key);

}  // namespace baton::onnx_frontend
