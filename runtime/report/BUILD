# What a run tells its user: the metrics file, the progress bar and the trace.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "report",
    srcs = [
        "metrics_log.cc",
        "progress.cc",
        "trace.cc",
    ],
    hdrs = [
        "metrics_log.h",
        "progress.h",
        "trace.h",
    ],
    visibility = [
        "//runtime:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//runtime/error",
        "//runtime/file",
        "//runtime/program",
    ],
)
