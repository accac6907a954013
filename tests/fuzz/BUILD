# A libFuzzer target for each reader of files.

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "readers",
    testonly = True,
    srcs = ["readers.cc"],
    hdrs = ["readers.h"],
    precompiled = "torch",
    deps = [
        "//compiler/frontend/exported",
        "//compiler/frontend/onnx",
        "//runtime/io/checkpoint",
        "//runtime/io/data",
        "//runtime/program/artifact",
        "//runtime/program/artifact:encoding",
    ],
)

baton_library(
    name = "entry",
    testonly = True,
    srcs = ["entry.cc"],
    deps = [":readers"],
    alwayslink = True,
)

# Build it with --config=asan.
cc_binary(
    name = "fuzzer",
    testonly = True,
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":entry"],
)
