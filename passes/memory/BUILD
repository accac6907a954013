# The static memory plan of each stage's ranks.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "memory",
    srcs = [
        "footprint.cc",
        "footprint.h",
        "memory_plan.cc",
        "scratch.cc",
        "scratch.h",
    ],
    hdrs = ["memory_plan.h"],
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//compiler/operators",
        "//passes/distribute",
        "//passes/partition",
        "//passes/plan",
        "//passes/schedule",
    ],
)
