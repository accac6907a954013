# Chooses stages, replicas, sharding and recomputation for a module, within the user's flags and memory.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_passes"])

baton_library(
    name = "request",
    srcs = [
        "amounts.cc",
        "grids.cc",
    ],
    hdrs = [
        "amounts.h",
        "grids.h",
        "request.h",
    ],
    deps = [
        "//runtime/base/error",
        "//runtime/program",
    ],
)

baton_library(
    name = "layout",
    srcs = [
        "arranger.cc",
        "batch_limits.cc",
        "budget.cc",
        "search.cc",
        "stage_planner.cc",
        "variants.cc",
    ],
    hdrs = [
        "arranger.h",
        "batch_limits.h",
        "budget.h",
        "layout.h",
        "search.h",
        "stage_planner.h",
        "variants.h",
    ],
    precompiled = "mlir",
    deps = [
        ":request",
        "//compiler/ir",
        "//passes/distribute",
        "//passes/experts",
        "//passes/memory",
        "//passes/partition",
        "//passes/plan",
        "//passes/replicas",
        "//passes/schedule",
        "//passes/tensor",
        "//runtime/base/error",
    ],
)
