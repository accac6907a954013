# The optimizers.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "options",
    srcs = ["learning_schedule.cc"],
    hdrs = [
        "learning_schedule.h",
        "options.h",
    ],
)

baton_library(
    name = "optim",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
    precompiled = "torch",
    deps = [
        ":options",
        "//runtime/kernels:simd",
    ],
)
