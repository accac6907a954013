# The flags of `baton run`, and the command line of `baton-run`.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_app"])

baton_library(
    name = "cli",
    srcs = [
        "parsing.cc",
        "run_flags.cc",
        "values.cc",
    ],
    hdrs = [
        "parsing.h",
        "run_flags.h",
        "values.h",
    ],
    deps = [
        "//runtime/app/job:options",
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/names",
        "//runtime/base/text",
    ],
)

baton_library(
    name = "runner_command",
    srcs = ["runner_command.cc"],
    hdrs = ["runner_command.h"],
    deps = [
        ":cli",
        "//runtime/app/launch",
        "//runtime/app/launch:rank_process",
        "//runtime/base/error",
    ],
)
