#pragma once

// The environment variables in which Baton's launcher tells a rank what placement.cc does not read.

namespace baton::inheritance {

/// Descriptors. The artifact is passed open, so that it cannot change between the checks and its use.
constexpr const char* kArtifact = "BATON_ARTIFACT_FD";
/// These three, and the step, are only for a run on one host.
constexpr const char* kSupervisor = "BATON_SUPERVISOR_FD";
constexpr const char* kSharedMemory = "BATON_SHARED_MEMORY_FD";
constexpr const char* kStore = "BATON_STORE_FD";
constexpr const char* kResumedStep = "BATON_RESUMED_STEP";

/// What a rank tells the process that checks its kernels: two descriptors, and the device's name.
constexpr const char* kCheckedProgram = "BATON_CHECKED_PROGRAM_FD";
constexpr const char* kVerdicts = "BATON_VERDICTS_FD";
constexpr const char* kCheckedDevice = "BATON_CHECKED_DEVICE";

}  // namespace baton::inheritance
