# What only GPUs run: generated kernels, flash attention and graphs. Each has a slow twin for CPUs, to check it.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "gpu",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//tools/layers:from_engine"],
    deps = [
        "//runtime/base/error",
        "//runtime/engine/kernels:executable_code",
        "//runtime/engine/kernels:layers",
        "//runtime/engine/kernels:operators",
        "//runtime/engine/transport:activity",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)
