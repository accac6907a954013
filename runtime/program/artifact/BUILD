# The compiled model's file, which the compiler writes and the runtime reads.

load("//third_party:flatbuffers.bzl", "flatbuffers_header")
load("//tools:rules.bzl", "baton_library")

flatbuffers_header(
    name = "schema",
    src = "artifact.fbs",
)

baton_library(
    name = "encoding",
    srcs = [
        "decode.cc",
        "encode.cc",
        "validate.cc",
        "version1/decoder.h",
        "version1/reader.cc",
        "version1/sharding.cc",
        "version1/sharding.h",
        "version2/accumulations.cc",
        ":schema",
    ],
    hdrs = [
        "contents.h",
        "malformed.h",
        "records.h",
        "validate.h",
        "version1/reader.h",
        "version2/accumulations.h",
    ],
    visibility = [
        "//runtime/app/launch:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["//runtime/program"],
)

baton_library(
    name = "artifact",
    srcs = [
        "artifact.cc",
        "eval_program.cc",
    ],
    hdrs = [
        "artifact.h",
        "eval_program.h",
    ],
    precompiled = "torch",
    visibility = ["//tools/layers:from_program"],
    deps = [
        ":encoding",
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/file:mapped_tensor",
        "//runtime/program",
        "//runtime/program:torch_types",
        "//third_party:xxhash",
    ],
)
