# Turns a schedule into each rank's program, and proves that those programs cannot deadlock.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "proof",
    srcs = ["proof.cc"],
    hdrs = ["proof.h"],
    visibility = ["//tools/layers:from_passes"],
    deps = ["//runtime/program"],
)

baton_library(
    name = "distribute",
    srcs = [
        "distribute.cc",
        "messages.cc",
        "placement.cc",
        "schedule_op.cc",
    ],
    hdrs = [
        "distribute.h",
        "grid.h",
        "messages.h",
        "placement.h",
        "schedule_op.h",
    ],
    precompiled = "mlir",
    visibility = ["//tools/layers:from_passes"],
    deps = [
        "//compiler/ir",
        "//passes/plan",
        "//passes/schedule",
        "//runtime/base/error",
    ],
)
