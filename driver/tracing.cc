#include "driver/tracing.h"

#include "driver/guards.h"
#include "runtime/base/error/user_error.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using Guess = DType (*)(const std::string& name, const TensorType&);

DType own_type(const std::string& /*name*/, const TensorType& type) { return type.dtype; }

DType by_kind(const std::string& /*name*/, const TensorType& type) {
  if (type.dtype >= DType::boolean) return type.dtype;
  return is_floating(type.dtype) ? DType::f32 : DType::i64;
}

/// Single numbers are labels, and all others features.
DType by_shape(const std::string& name, const TensorType& type) {
  if (type.dtype >= DType::boolean) return type.dtype;
  return type.shape.size() == 1 || (name == "target" && type.elements(1) == 1) ? DType::i64 : DType::f32;
}

mlir::OwningOpRef<mlir::ModuleOp> try_types(mlir::MLIRContext& context, Model& model, TraceRequest& request,
                                            std::vector<std::string>& notes) {
  const std::map<std::string, TensorType> given = request.arrays;
  std::vector<std::map<std::string, TensorType>> tried;
  std::exception_ptr first_refusal;
  for (const Guess guess : {own_type, by_kind, by_shape}) {
    for (auto& [name, type] : request.arrays) type.dtype = guess(name, given.at(name));
    for (const ModelInput& input : model.inputs()) {
      const auto array = request.arrays.find(input.name);
      if (input.dtype && array != request.arrays.end())
        array->second.dtype = from_torch(*input.dtype).value_or(array->second.dtype);
    }
    if (llvm::is_contained(tried, request.arrays)) continue;
    tried.push_back(request.arrays);
    try {
      std::vector<std::string> own = notes;
      mlir::OwningOpRef<mlir::ModuleOp> module = trace_model(context, model, request, own);
      notes = std::move(own);
      return module;
    } catch (const UserError&) {
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  std::rethrow_exception(first_refusal);
}

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> trace_with_fitting_types(mlir::MLIRContext& context, Model& model,
                                                           LengthRequest lengths, TraceRequest& request,
                                                           std::vector<std::string>& notes) {
  choose_lengths(model, lengths, request);
  const std::map<std::string, TensorType> proven = request.arrays;
  const auto trace = [&] {
    check_usual_batches(model, request, lengths.data.front());
    return try_types(context, model, request, notes);
  };
  try {
    return trace();
  } catch (const UserError&) {
    lengths.ties = Ties::likely;
    choose_lengths(model, lengths, request);
    if (request.arrays == proven) throw;
  }
  return trace();
}

}  // namespace baton
