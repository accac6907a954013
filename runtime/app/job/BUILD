# What a run is to do: its flags, its data and weights, and its output folder.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_app"])

baton_library(
    name = "options",
    srcs = ["flag_table.cc"],
    hdrs = [
        "flag_table.h",
        "run_options.h",
    ],
    deps = ["//runtime/io/data:options"],
)

baton_library(
    name = "job",
    srcs = glob(
        ["*.cc"],
        exclude = ["flag_table.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "flag_table.h",
            "run_options.h",
        ],
    ),
    precompiled = "torch",
    deps = [
        ":options",
        "//runtime/app/supervisor",
        "//runtime/base/text",
        "//runtime/engine/optim:options",
        "//runtime/io/checkpoint",
        "//runtime/io/data",
        "//runtime/io/report",
        "//runtime/io/weights",
        "//runtime/program:guards",
        "//runtime/program/artifact",
    ],
)
