# Tests of the random numbers and of Baton's own operators.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "kernels_test",
    srcs = glob(["*.cc"]),
    precompiled = "torch",
    deps = [
        "//runtime/engine/kernels:operators",
        "//runtime/engine/kernels:random",
        "//runtime/io/weights",
    ],
)
