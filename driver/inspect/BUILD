# What people read of a compiled model or a run: the plan, a rank's program, the weights and the HTML pages.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_driver"])

baton_library(
    name = "summary",
    srcs = [
        "columns.cc",
        "process_memory.cc",
        "summary.cc",
        "texts.cc",
    ],
    hdrs = [
        "columns.h",
        "process_memory.h",
        "summary.h",
        "texts.h",
    ],
    deps = [
        "//passes/cost:device",
        "//passes/layout:request",
        "//passes/schedule",
        "//runtime/base/error",
        "//runtime/program",
    ],
)

baton_library(
    name = "page",
    srcs = [
        "curve_chart.cc",
        "curve_chart.h",
        "drawings.cc",
        "drawings.h",
        "markup.cc",
        "mesh_drawing.cc",
        "page.cc",
        "report.cc",
        "run_record.cc",
        "run_record.h",
        "timeline.cc",
    ],
    hdrs = [
        "markup.h",
        "mesh_drawing.h",
        "page.h",
        "report.h",
        "timeline.h",
    ],
    deps = [":summary"],
)

baton_library(
    name = "inspect",
    srcs = [
        "inspect.cc",
        "update_listing.cc",
        "update_listing.h",
    ],
    hdrs = ["inspect.h"],
    precompiled = "torch",
    deps = [
        ":page",
        ":summary",
        "//runtime/app/job",
        "//runtime/program/artifact",
    ],
)
