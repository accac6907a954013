# What a machine offers a run: its cores and its addresses.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//visibility:public"])

baton_library(
    name = "host",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/error",
        "//runtime/file",
    ],
)
