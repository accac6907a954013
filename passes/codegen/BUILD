# Fuses chains of element-wise operations and row reductions, and compiles them to machine code and to PTX.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/operators",
        "//runtime/base/error",
        "//runtime/engine/executor:arguments",
        "//runtime/program",
    ],
)
