#include "runtime/app/launch/device.h"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/version.h>

#include <filesystem>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "runtime/base/error/user_error.h"
#include "runtime/base/host/network.h"
#include "runtime/engine/gpu/driver.h"
#include "runtime/engine/transport/gloo.h"
#include "runtime/engine/transport/nccl.h"
#include "runtime/program/gpu.h"
#include "runtime/program/mixtures.h"

namespace baton {
namespace {

/// Leaves out LibTorch's warnings of a missing GPU, which Baton explains itself, and of a communicator for
/// each pair of ranks and an empty graph between two messages, which Baton wants.
struct WarningFilter final : c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    const std::string& text = warning.msg();
    if (!text.starts_with("CUDA initialization") && !text.starts_with("An unbatched P2P op") &&
        !text.starts_with("The CUDA Graph is empty"))
      WarningHandler::process(warning);
  }
};

int gpu_count() {
  static WarningFilter filter;
  c10::WarningUtils::set_warning_handler(&filter);
  return at::detail::getCUDAHooks().deviceCount();
}

void check_cuda_kernels(const Program& program) {
  std::map<std::string, std::string> missing;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode != Instruction::Opcode::call || is_routing(instruction.name) ||
          instruction.name.starts_with(kFlashAttention))
        continue;
      const auto found = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(instruction.name));
      if (!found || !found->hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA))
        missing.try_emplace(instruction.name, instruction.place);
    }
  }
  if (missing.empty()) return;
  std::string lines;
  for (const auto& [name, place] : missing) lines += fmt::format("\n  {} in {}", name, place);
  throw UserError(fmt::format("LibTorch {} has no CUDA kernel for these operators{}", TORCH_VERSION, lines),
                  "write those parts with other operators, or compile with --device cpu");
}

}  // namespace

void check_device(const Program& program, const RunOptions& options) {
  if (!program.is_for_gpu() && (options.cuda_graphs || options.emulate_gpu)) {
    throw UserError(fmt::format("{} is for GPUs, but the model was compiled for the CPU",
                                options.cuda_graphs ? "--cuda-graphs" : "--emulate-gpu"),
                    "compile with --device cuda, or leave that flag out");
  }
  if (!program.is_for_gpu()) return;
  if (nccl_backend(false)) check_cuda_kernels(program);
  if (options.emulate_gpu) return;
  if (!nccl_backend(false)) {
    throw UserError("the model was compiled for cuda, but this build of Baton runs on CPUs only",
                    "use the build that `tools/dev --cuda` makes, or compile again with --device cpu");
  }
  if (gpu_count() > 0) return;
  const bool has_driver = std::filesystem::exists("/proc/driver/nvidia");
  throw UserError(
      has_driver ? "the model was compiled for cuda, but this process sees no GPU"
                 : "the model was compiled for cuda, but this machine has no NVIDIA driver, and so no GPU",
      "run it where nvidia-smi and CUDA_VISIBLE_DEVICES show a GPU and a driver for CUDA 13, or compile "
      "again with --device cpu");
}

void check_own_gpu(c10d::Store& store, const std::string& identity, int rank) {
  const std::string own = std::to_string(rank);
  const std::vector<std::uint8_t> first =
      store.compareSet("gpu/" + identity, std::vector<std::uint8_t>(), {own.begin(), own.end()});
  if (std::ranges::equal(first, own)) return;
  throw UserError(
      fmt::format("ranks {} and {} have the same GPU", std::string(first.begin(), first.end()), rank),
      "give each rank a GPU of its own: compile for fewer ranks, spread them over more hosts, or see to "
      "CUDA_VISIBLE_DEVICES");
}

c10::Device claim_device(const Program& program, const RunOptions& options, const Placement& place,
                         c10d::Store& store) {
  check_device(program, options);
  if (!program.is_for_gpu() || options.emulate_gpu) return c10::kCPU;
  const bool shares = std::getenv("BATON_SHARE_GPUS") != nullptr;
  // NCCL takes two ranks on one GPU only if they seem to be on different hosts.
  if (shares) setenv("NCCL_HOSTID", fmt::format("baton-{}", getpid()).c_str(), /*replace=*/1);
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(place.local_rank % gpu_count()));
  if (!shares) check_own_gpu(store, identity_of_gpu(device), place.rank);
  // A receive that is started early keeps a multiprocessor busy for each channel. Sharded experts need them
  // all.
  if (program.expert_parallel() == 1) setenv("NCCL_MAX_P2P_NCHANNELS", "8", /*replace=*/0);
  return device;
}

void start_device(c10::Device device) {
  if (device.is_cpu()) return;
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(device);
}

bool can_share_memory(c10::Device device) { return device.is_cpu(); }

BackendFactory backend_for(c10::Device device, const std::string& address) {
  return device.is_cpu() ? gloo_backend(address) : nccl_backend(address == kLoopback);
}

}  // namespace baton
