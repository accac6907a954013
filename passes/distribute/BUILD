# Turns a schedule into each rank's program, and proves that those programs cannot deadlock.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "proof",
    srcs = ["proof.cc"],
    hdrs = ["proof.h"],
    visibility = ["//third_party:compiler_side"],
    deps = ["//runtime/program"],
)

baton_library(
    name = "distribute",
    srcs = [
        "distribute.cc",
        "placement.cc",
        "schedule_op.cc",
    ],
    hdrs = [
        "distribute.h",
        "placement.h",
        "schedule_op.h",
    ],
    precompiled = "mlir",
    visibility = ["//third_party:compiler_side"],
    deps = [
        "//compiler/ir",
        "//passes/plan",
        "//passes/schedule",
        "//runtime/error",
    ],
)
