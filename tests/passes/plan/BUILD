# Tests of the planner: its cuts, its choices and its refusals.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "plan_test",
    srcs = [
        "cuts_test.cc",
        "planner_test.cc",
        "refusals_test.cc",
        "requests.cc",
        "requests.h",
    ],
    deps = [
        "//passes/plan",
        "//passes/schedule",
        "//runtime/base/error",
        "//tests/passes/schedule:validity",
    ],
)
