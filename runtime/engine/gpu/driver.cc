#include "runtime/engine/gpu/driver.h"

#include <stdexcept>

#ifdef BATON_CUDA

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>
#include <dlfcn.h>

#include <deque>
#include <fstream>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// The driver is opened at its first use, so that the program also starts on machines without one.
template <typename Function>
Function* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* found = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (found == nullptr) throw std::runtime_error(fmt::format("the NVIDIA driver has no {}", name));
  return reinterpret_cast<Function*>(found);
}

std::string name_of(CUresult result) {
  const char* name = "an unknown error";
  driver_function<decltype(cuGetErrorName)>("cuGetErrorName")(result, &name);
  return name;
}

class CudaGraphs final : public Graphs {
 public:
  // A pool of their own cannot use what earlier steps have left in the cache.
  CudaGraphs() { c10::cuda::CUDACachingAllocator::emptyCache(); }

  void begin() override {
    // The default stream cannot be captured. Other threads, such as NCCL's watchdog, go on with their calls.
    on_own_stream_.reset_stream(stream_);
    graphs_.emplace_back().capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
  }

  void end() override {
    graphs_.back().capture_end();
    on_own_stream_.reset();
    graphs_.back().replay();
  }

  void replay(std::size_t graph) override { graphs_.at(graph).replay(); }

 private:
  c10::cuda::CUDAStream stream_ = c10::cuda::getStreamFromPool();
  c10::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  c10::cuda::OptionalCUDAStreamGuard on_own_stream_;
  std::deque<at::cuda::CUDAGraph> graphs_;
};

}  // namespace

std::vector<void*> load_on_gpu(const GpuCode& code) {
  // This makes the GPU's context the thread's, which the driver's calls need.
  C10_CUDA_CHECK(cudaFree(nullptr));
  CUmodule module = nullptr;
  CUresult result =
      driver_function<decltype(cuModuleLoadData)>("cuModuleLoadData")(&module, code.ptx.c_str());
  std::vector<void*> handles;
  for (const GpuKernel& kernel : code.kernels) {
    CUfunction function = nullptr;
    if (result == CUDA_SUCCESS)
      result = driver_function<decltype(cuModuleGetFunction)>("cuModuleGetFunction")(&function, module,
                                                                                     kernel.name.c_str());
    handles.push_back(function);
  }
  if (result == CUDA_SUCCESS) return handles;
  throw UserError("the driver cannot load the generated kernels: " + name_of(result),
                  "they need a GPU of compute capability 8.0 or later; run with --no-codegen");
}

void launch_on_gpu(void* kernel, std::int64_t blocks, int threads, std::vector<std::int64_t> parameters) {
  static const auto launch = driver_function<decltype(cuLaunchKernel)>("cuLaunchKernel");
  std::vector<void*> addresses;
  addresses.reserve(parameters.size());
  for (std::int64_t& word : parameters) addresses.push_back(&word);
  const CUresult result =
      launch(static_cast<CUfunction>(kernel), c10::checked_convert<int>(blocks, "blocks"), 1, 1, threads, 1,
             1, 0, c10::cuda::getCurrentCUDAStream().stream(), addresses.data(), nullptr);
  if (result != CUDA_SUCCESS)
    throw std::runtime_error("cannot launch a generated kernel: " + name_of(result));
}

std::unique_ptr<Graphs> cuda_graphs() { return std::make_unique<CudaGraphs>(); }

std::string identity_of_gpu(c10::Device device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device.index()));
  return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(properties.uuid.bytes)), ""));
}

std::string kind_of_gpu(c10::Device device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device.index()));
  int version = 0;
  C10_CUDA_CHECK(cudaDriverGetVersion(&version));
  // CUDA's version does not tell the builds of a driver apart.
  std::string build;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), build);
  return fmt::format("{} {} {} {}", properties.name, properties.multiProcessorCount, version, build);
}

bool has_grouped_mm(c10::Device device) {
  int major = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index()));
  return major == 9 || major == 10;
}

}  // namespace baton

#else

namespace baton {
namespace {

[[noreturn]] void lack_cuda() { throw std::logic_error("this build of Baton runs on CPUs only"); }

}  // namespace

std::vector<void*> load_on_gpu(const GpuCode& /*code*/) { lack_cuda(); }
// cuLaunchKernel takes the parameters as mutable.
// NOLINTBEGIN(performance-unnecessary-value-param)
void launch_on_gpu(void* /*kernel*/, std::int64_t /*blocks*/, int /*threads*/,
                   std::vector<std::int64_t> /*parameters*/) {
  lack_cuda();
}
// NOLINTEND(performance-unnecessary-value-param)
std::unique_ptr<Graphs> cuda_graphs() { lack_cuda(); }
std::string identity_of_gpu(c10::Device /*device*/) { lack_cuda(); }
std::string kind_of_gpu(c10::Device /*device*/) { lack_cuda(); }
bool has_grouped_mm(c10::Device /*device*/) { lack_cuda(); }

}  // namespace baton

#endif
