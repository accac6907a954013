# Tests of the named schedules, the search, the simulator and the chart.

load("//tools:rules.bzl", "baton_library", "baton_test")

baton_library(
    name = "validity",
    testonly = True,
    srcs = ["validity.cc"],
    hdrs = ["validity.h"],
    visibility = ["//tests/passes:__subpackages__"],
    deps = ["//passes/schedule"],
)

baton_test(
    name = "schedule_test",
    srcs = [
        "properties_test.cc",
        "published_test.cc",
        "simulator_test.cc",
    ],
    deps = [
        ":validity",
        "//passes/schedule",
    ],
)
