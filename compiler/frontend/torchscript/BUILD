# Reads and runs TorchScript files, traced or scripted.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "torchscript",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "torch",
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//compiler/frontend:fractions",
        "//compiler/frontend:model",
        "//compiler/frontend/provenance",
        "//runtime/base/error",
    ],
)
