# Training data: safetensors files, their check against a program, and the order of the rows.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "data",
    srcs = [
        "batches.cc",
        "dataset.cc",
        "safetensors.cc",
        "saved_model.cc",
    ],
    hdrs = [
        "batches.h",
        "dataset.h",
        "safetensors.h",
        "saved_model.h",
    ],
    precompiled = "torch",
    visibility = ["//visibility:public"],
    deps = [
        "//runtime/error",
        "//runtime/file",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:xxhash",
    ],
)
