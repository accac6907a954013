# Records the ATen calls of running code as operations of the baton dialect.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "tracer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//compiler/frontend:model",
        "//compiler/ir",
        "//runtime/base/error",
        "//runtime/engine/kernels:operators",
        "//runtime/program:torch_types",
    ],
    # The dispatcher's kernels are registered by static objects.
    alwayslink = True,
)
