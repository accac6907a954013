#include "runtime/launch/device.h"

#include <fmt/format.h>

#include "runtime/error/user_error.h"
#include "runtime/transport/gloo.h"

namespace baton {

void check_device(const Program& program) {
  if (program.device == "cpu") return;
  throw UserError(
      fmt::format("the model was compiled for {}, but this build of Baton runs on CPUs only", program.device),
      "compile it again with --device cpu");
}

c10::Device claim_device(const Program& program, int /*local_rank*/) {
  check_device(program);
  return c10::kCPU;
}

bool can_share_memory(c10::Device device) { return device.is_cpu(); }

BackendFactory backend_for(c10::Device /*device*/, const std::string& address) {
  return gloo_backend(address);
}

}  // namespace baton
