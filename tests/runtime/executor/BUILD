# Tests of the executor, and of its CPU kernels against LibTorch's.

load("@rules_cc//cc:defs.bzl", "cc_test")
load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "executor_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    precompiled = "torch",
    deps = [
        "//runtime/base/error",
        "//runtime/engine/executor",
    ],
)

# The same cases on the code for older CPUs, and on several threads.
[cc_test(
    name = "executor_{}_test".format(capability),
    env = {
        "ATEN_CPU_CAPABILITY": capability,
        "OMP_NUM_THREADS": threads,
        "OMP_WAIT_POLICY": "passive",
    },
    deps = [":executor_test_cases"],
) for capability, threads in [
    ("avx2", "3"),
    ("default", "1"),
]]
