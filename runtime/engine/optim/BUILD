# The optimizers.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_engine"])

baton_library(
    name = "options",
    srcs = [
        "groups.cc",
        "learning_schedule.cc",
        "options.cc",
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
    srcs = [
        "definition.cc",
        "matrix_updates.cc",
        "optimizer.cc",
        "traced_update.cc",
    ],
    hdrs = [
        "definition.h",
        "matrix_updates.h",
        "optimizer.h",
        "traced_update.h",
        "update_function.h",
    ],
    precompiled = "torch",
    deps = [
        ":options",
        "//runtime/base/text",
        "//runtime/engine/gpu",
        "//runtime/engine/kernels:simd",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)
