# The optimizers.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_engine"])

baton_library(
    name = "options",
    srcs = [
        "groups.cc",
        "learning_schedule.cc",
    ],
    hdrs = [
        "groups.h",
        "learning_schedule.h",
        "options.h",
    ],
    deps = [
        "//runtime/base/error",
        "//runtime/base/names",
    ],
)

baton_library(
    name = "optim",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
    precompiled = "torch",
    deps = [
        ":options",
        "//runtime/engine/gpu",
        "//runtime/engine/kernels:simd",
    ],
)
