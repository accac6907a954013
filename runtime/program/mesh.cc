#include "runtime/program/mesh.h"

namespace baton {

MeshPosition Mesh::first_along(MeshAxis axis, MeshPosition position) const {
  if (axis == MeshAxis::tensor) position.tensor_rank = 0;
  if (axis == MeshAxis::replica) position.replica = 0;
  if (axis == MeshAxis::expert) position.replica -= position.replica % expert;
  if (axis == MeshAxis::context) position.replica -= position.replica % context;
  return position;
}

Split split_of_experts(std::int64_t experts, int parts) {
  return parts == 1 ? Split() : Split{0, {experts}, parts};
}

}  // namespace baton
