# Runs a rank's functions: each instruction is resolved to an operation once, and a call walks the list.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "arguments",
    srcs = ["arguments.cc"],
    hdrs = ["arguments.h"],
    precompiled = "torch",
    visibility = ["//tools/layers:from_compiler"],
    deps = [
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)

baton_library(
    name = "executor",
    srcs = glob(
        ["*.cc"],
        exclude = ["arguments.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["arguments.h"],
    ),
    precompiled = "torch",
    visibility = ["//tools/layers:from_engine"],
    deps = [
        ":arguments",
        "//runtime/base/error",
        "//runtime/engine/gpu",
        "//runtime/engine/kernels:executable_code",
        "//runtime/engine/kernels:layers",
        "//runtime/engine/kernels:operators",
        "//runtime/engine/kernels:products",
        "//runtime/engine/kernels:random",
        "//runtime/engine/transport",
        "//runtime/program",
        "//runtime/program:torch_types",
    ],
)
