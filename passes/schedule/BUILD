# Pipeline schedules: the named ones, the search behind `auto`, the simulator and the text chart.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "schedule",
    srcs = [
        "chart.cc",
        "named.cc",
        "pipeline.cc",
        "search.cc",
        "simulator.cc",
        "weight_filling.cc",
        "weight_filling.h",
    ],
    hdrs = [
        "chart.h",
        "named.h",
        "pipeline.h",
        "schedule.h",
        "search.h",
        "simulator.h",
    ],
    visibility = ["//tools/layers:from_passes"],
    deps = ["//runtime/program"],
)
