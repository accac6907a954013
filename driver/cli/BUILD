# The command line of `baton`.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "cli",
    srcs = [
        "command_line.cc",
        "compile_flags.cc",
        "compile_flags.h",
        "completion.cc",
        "completion.h",
    ],
    hdrs = ["command_line.h"],
    visibility = ["//tools/layers:from_driver"],
    deps = [
        "//driver",
        "//driver/inspect",
        "//driver/inspect:page",
        "//passes/layout:request",
        "//passes/plan",
        "//runtime/app/cli",
        "//runtime/app/job",
        "//runtime/app/launch",
        "//runtime/base/error",
        "//runtime/io/checkpoint",
        "//runtime/io/weights",
    ],
)
