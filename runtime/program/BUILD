# The plain structs in which the compiler hands a training step to the runtime.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_program"])

baton_library(
    name = "program",
    srcs = [
        "forward_passes.cc",
        "mesh.cc",
        "mixtures.cc",
        "program.cc",
        "quantization.cc",
        "rings.cc",
        "sharding.cc",
        "size.cc",
        "split.cc",
        "types.cc",
    ],
    hdrs = [
        "forward_passes.h",
        "function.h",
        "gpu.h",
        "mesh.h",
        "mixtures.h",
        "program.h",
        "quantization.h",
        "random_numbers.h",
        "rings.h",
        "sharding.h",
        "size.h",
        "split.h",
        "types.h",
    ],
    deps = ["//runtime/base/names"],
)

baton_library(
    name = "torch_types",
    srcs = ["torch_types.cc"],
    hdrs = ["torch_types.h"],
    precompiled = "torch",
    deps = [":program"],
)

baton_library(
    name = "guards",
    srcs = ["guards.cc"],
    hdrs = ["guards.h"],
    precompiled = "torch",
    deps = [
        ":program",
        "//runtime/base/error",
    ],
)
