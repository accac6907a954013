# The flags of `baton run`, and the command line of `baton-run`.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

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
        "//runtime/error",
        "//runtime/file",
        "//runtime/job:options",
        "//runtime/names",
        "//runtime/text",
    ],
)

baton_library(
    name = "runner_command",
    srcs = ["runner_command.cc"],
    hdrs = ["runner_command.h"],
    deps = [
        ":cli",
        "//runtime/error",
        "//runtime/launch",
        "//runtime/launch:rank_process",
    ],
)
