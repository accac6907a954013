#include "runtime/app/launch/kernel_check.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <torch/version.h>
#include <unistd.h>
#include <xxhash.h>

#include <fstream>
#include <numeric>
#include <thread>

#include "runtime/app/launch/children.h"
#include "runtime/app/launch/device.h"
#include "runtime/app/launch/inheritance.h"
#include "runtime/app/launch/placement.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/cache.h"
#include "runtime/engine/gpu/driver.h"
#include "runtime/program/artifact/records.h"

namespace baton {
namespace {

using enum KernelVerdict;

/// In the order of KernelVerdict. A file of verdicts has one letter for each kernel. A kernel's letter says
/// that it faults for as long as it runs, so that holds if the process ends there.
constexpr std::string_view kLetters = "pdsfu";
constexpr std::array kFindings = {"", "disagrees with LibTorch", "is slower than LibTorch", "faults",
                                  "could not be loaded or tried"};
constexpr std::chrono::seconds kLongestTrial{120};

std::string contents_of(int descriptor) {
  std::ifstream file(fmt::format("/proc/self/fd/{}", descriptor), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void record(int descriptor, std::int64_t kernel, KernelVerdict verdict) {
  if (pwrite(descriptor, &kLetters[static_cast<int>(verdict)], 1, kernel) != 1)
    throw_system_error("cannot note the verdict on a kernel");
}

/// Lets one process go on from the verdicts that are there, until it ends or hangs.
void run_trials(const Descriptor& program, const Descriptor& verdicts, c10::Device device) {
  Children children;
  children.start(0, {.variables = {{inheritance::kCheckedDevice, device.str()}, {"BATON_PROFILE", "0"}},
                     .descriptors = {{inheritance::kCheckedProgram, program.get()},
                                     {inheritance::kVerdicts, verdicts.get()}}});
  auto deadline = std::chrono::steady_clock::now() + kLongestTrial;
  for (off_t known = 0; children.losses().empty() && std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (const off_t size = lseek(verdicts.get(), 0, SEEK_END); std::exchange(known, size) < size)
      deadline = std::chrono::steady_clock::now() + kLongestTrial;
  }
}

std::string find_letters(const Program& program, c10::Device device) {
  const Descriptor encoded = memory_file("baton-program");
  const Descriptor verdicts = memory_file("baton-verdicts");
  encoded.write(encode_program(program), "the program");
  const std::size_t count = program.gpu_code.kernels.size();
  std::string letters;
  while (letters.size() < count) {
    run_trials(encoded, verdicts, device);
    if (std::exchange(letters, contents_of(verdicts.get())) == letters)
      letters.resize(count, kLetters[static_cast<int>(is_unchecked)]);
  }
  return letters;
}

Descriptor cache_entry(const Program& program, c10::Device device) {
  const std::optional<std::filesystem::path> folder = cache_folder("kernels");
  if (!folder) return {};
  const std::string key = fmt::format("{} {} {} {}", device.is_cpu() ? "emulated" : kind_of_gpu(device),
                                      TORCH_VERSION, identity_of_this_build(), encode_program(program));
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  const std::filesystem::path path = *folder / fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  return Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

std::string place_of_kernel(const Program& program, std::int64_t kernel) {
  for (const Function& function : program.functions) {
    const auto fusion = std::ranges::find(function.fusions, kernel, &Fusion::entry);
    if (fusion != function.fusions.end()) return " of " + function.instructions[fusion->first].place;
  }
  return "";
}

Program with_only(Program program, const std::vector<bool>& stays) {
  const std::vector<GpuKernel> all = std::exchange(program.gpu_code.kernels, {});
  std::vector<std::int64_t> entries;
  for (const GpuKernel& kernel : all) {
    entries.push_back(std::ssize(program.gpu_code.kernels));
    if (stays[entries.size() - 1]) program.gpu_code.kernels.push_back(kernel);
  }
  for (Function& function : program.functions) {
    std::erase_if(function.fusions, [&](const Fusion& fusion) { return !stays[fusion.entry]; });
    for (Fusion& fusion : function.fusions) fusion.entry = entries[fusion.entry];
  }
  return program;
}

}  // namespace

std::vector<KernelVerdict> check_kernels(const Program& program, c10::Device device) {
  const std::size_t count = program.gpu_code.kernels.size();
  if (count == 0) return {};
  // The other ranks of the host wait here for the first.
  const Descriptor entry = cache_entry(program, device);
  if (entry) flock(entry.get(), LOCK_EX);
  std::string letters = entry ? contents_of(entry.get()) : "";
  if (letters.size() != count || letters.find_first_not_of(kLetters) != std::string::npos) {
    letters = find_letters(program, device);
    // What kept a kernel from being tried, such as another job's memory, may pass. So may a full disk.
    if (entry && letters.find(kLetters[static_cast<int>(is_unchecked)]) == std::string::npos)
      std::ofstream(fmt::format("/proc/self/fd/{}", entry.get())) << letters;
  }
  std::vector<KernelVerdict> verdicts;
  for (const char letter : letters) verdicts.push_back(static_cast<KernelVerdict>(kLetters.find(letter)));
  return verdicts;
}

bool is_kernel_check() { return from_environment(inheritance::kVerdicts).has_value(); }

int run_kernel_check() {
  const rlimit no_core_dump{};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  const auto descriptor = [](const char* variable) { return std::stoi(from_environment(variable).value()); };
  const int verdicts = descriptor(inheritance::kVerdicts);
  try {
    const Program program = decode_program(contents_of(descriptor(inheritance::kCheckedProgram)));
    const c10::Device device(from_environment(inheritance::kCheckedDevice).value());
    start_device(device);
    at::manual_seed(0);
    KernelTrials trials(program, device);
    for (std::size_t kernel = contents_of(verdicts).size(); kernel < program.gpu_code.kernels.size();
         ++kernel) {
      const auto index = static_cast<int>(kernel);
      record(verdicts, index, faults);
      try {
        record(verdicts, index, trials.run(index));
      } catch (const c10::OutOfMemoryError&) {
        record(verdicts, index, is_unchecked);
      }
    }
    return 0;
  } catch (const std::exception& error) {
    warn("the check of the generated kernels met an error: " + message_of(error));
    return 1;
  }
}

std::optional<Program> without_failed_kernels(const Program& program,
                                              const std::vector<KernelVerdict>& verdicts,
                                              Transport& transport, c10::Device device) {
  if (verdicts.empty()) return std::nullopt;
  at::Tensor votes = at::zeros({std::ssize(verdicts), std::ssize(kLetters)});
  for (std::int64_t kernel = 0; kernel < std::ssize(verdicts); ++kernel)
    votes[kernel][static_cast<int>(verdicts[kernel])] = 1;
  std::vector<int> everyone(transport.ranks());
  std::iota(everyone.begin(), everyone.end(), 0);
  transport.all_reduce(votes = votes.to(device), everyone);
  votes = votes.cpu().slice(1, 1);

  std::vector<bool> stays;
  std::map<std::int64_t, std::vector<std::string>> failed;
  for (std::int64_t kernel = 0; kernel < std::ssize(verdicts); ++kernel) {
    stays.push_back(!votes[kernel].any().item<bool>());
    if (stays.back()) continue;
    failed[1 + votes[kernel].argmax().item<std::int64_t>()].push_back(program.gpu_code.kernels[kernel].name +
                                                                      place_of_kernel(program, kernel));
  }
  if (failed.empty()) return std::nullopt;
  for (const auto& [verdict, names] : failed) {
    if (transport.rank() > 0) break;
    warn(fmt::format("the generated {} {}{}. LibTorch's operations run instead", names[0],
                     kFindings.at(verdict),
                     names.size() > 1 ? fmt::format(", as with {} more", names.size() - 1) : ""));
  }
  return with_only(program, stays);
}

}  // namespace baton
