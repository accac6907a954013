# The optimizers.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "options",
    hdrs = ["options.h"],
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
