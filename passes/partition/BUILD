# Cuts the training step into chunks: what can be cut, what each cut costs, what is recomputed, and the outlining.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_passes"])

baton_library(
    name = "partition",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//passes/cost",
        "//passes/cost:device",
        "//passes/plan",
        "//runtime/base/error",
        "//runtime/base/names",
    ],
)
