# What operations cost on a device: by formula from a description of it, or from a table of measurements.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_passes"])

baton_library(
    name = "device",
    srcs = [
        "device.cc",
        "json_file.cc",
        "table.cc",
    ],
    hdrs = [
        "device.h",
        "json_file.h",
        "table.h",
    ],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/text",
        "//runtime/program",
    ],
)

baton_library(
    name = "cost",
    srcs = ["analytic.cc"],
    hdrs = ["analytic.h"],
    precompiled = "mlir",
    deps = [
        ":device",
        "//compiler/ir",
        "//compiler/operators",
    ],
)
