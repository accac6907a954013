# What a run is to do: its flags, its data and weights, and its output folder.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "options",
    srcs = ["flag_table.cc"],
    hdrs = [
        "flag_table.h",
        "run_options.h",
    ],
    deps = ["//runtime/data:options"],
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
        "//runtime/artifact",
        "//runtime/checkpoint",
        "//runtime/data",
        "//runtime/optim:options",
        "//runtime/program:guards",
        "//runtime/report",
        "//runtime/supervisor",
        "//runtime/weights",
    ],
)
