# Cuts the training step into stages: what can be cut, what each cut costs, what is recomputed, and the outlining.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//third_party:compiler_side"])

baton_library(
    name = "partition",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = "mlir",
    deps = [
        "//compiler/ir",
        "//passes/cost",
        "//passes/cost:device",
        "//passes/plan",
        "//runtime/error",
        "//runtime/names",
    ],
)
