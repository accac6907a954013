# What a run tells its user: its logs and layout, TensorBoard's events, the progress bar and the trace.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "report",
    srcs = [
        "event_log.cc",
        "layout_note.cc",
        "metrics_log.cc",
        "progress.cc",
        "statistics_log.cc",
        "trace.cc",
    ],
    hdrs = [
        "event_log.h",
        "layout_note.h",
        "metrics_log.h",
        "progress.h",
        "statistics_log.h",
        "trace.h",
    ],
    visibility = ["//tools/layers:from_io"],
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
        "//runtime/base/text",
        "//runtime/program",
        "//third_party:crc32c",
    ],
)
