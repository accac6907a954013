#pragma once

#include "compiler/frontend/tracer/call.h"

namespace baton::tracing {

/// A CPU tensor without contents. Reading them throws.
at::Tensor hollow_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype);
at::Tensor hollow_tensor(at::IntArrayRef sizes, c10::ScalarType dtype);
/// Frees the contents of a tensor and of its views.
void hollow_out(const at::Tensor& tensor);

at::Tensor meta_like(const at::Tensor& tensor);

/// The results of a call as hollow tensors. Throws what the operator would for operands that do not fit.
Stack infer_results(const Call& call);

}  // namespace baton::tracing
