# The compiled model's file: the only thing that the compiler and the runtime share.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "encoding",
    srcs = [
        "program_encoding.cc",
        "validate.cc",
    ],
    hdrs = [
        "encoding.h",
        "program_encoding.h",
        "validate.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = ["//runtime/program"],
)

baton_library(
    name = "artifact",
    srcs = ["artifact.cc"],
    hdrs = ["artifact.h"],
    precompiled = "torch",
    visibility = ["//visibility:public"],
    deps = [
        ":encoding",
        "//runtime/error",
        "//runtime/file",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:xxhash",
    ],
)
