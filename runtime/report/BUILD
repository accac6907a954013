# What a run tells its user: the metrics file, TensorBoard's events, the progress bar and the trace.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "report",
    srcs = [
        "event_log.cc",
        "metrics_log.cc",
        "progress.cc",
        "trace.cc",
    ],
    hdrs = [
        "event_log.h",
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
        "//third_party:crc32c",
    ],
)
