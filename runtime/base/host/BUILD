# What a machine offers a run: its cores and its addresses.

load("//tools:rules.bzl", "baton_library")

package(default_visibility = ["//tools/layers:from_base"])

baton_library(
    name = "host",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/base/error",
        "//runtime/base/file",
    ],
)
