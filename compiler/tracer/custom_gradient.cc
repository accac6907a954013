// The Python package exports a backward of the model's own as ordinary calls between these two operators.

#include <ATen/ATen.h>
#include <torch/library.h>

namespace baton::tracing {
namespace {

at::Tensor gradient_of(const at::Tensor& output) { return at::zeros_like(output); }

std::vector<at::Tensor> custom_gradient(at::TensorList outputs, at::TensorList /*placeholders*/,
                                        at::TensorList /*inputs*/, at::TensorList /*gradients*/) {
  std::vector<at::Tensor> results;
  for (const at::Tensor& output : outputs) results.push_back(output.clone());
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def("gradient_of(Tensor output) -> Tensor");
  library.def(
      "custom_gradient(Tensor[] outputs, Tensor[] placeholders, Tensor[] inputs, Tensor[] gradients) -> "
      "Tensor[]");
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) {
  library.impl("gradient_of", gradient_of);
  library.impl("custom_gradient", custom_gradient);
}

}  // namespace baton::tracing
