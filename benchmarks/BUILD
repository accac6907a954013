# The benchmarks that call Baton's kernels directly. The others are Python modules.

load("//tools:rules.bzl", "baton_binary")

baton_binary(
    name = "multiply",
    srcs = ["multiply.cc"],
    precompiled = "torch",
    deps = [
        "//runtime/kernels:buffer",
        "//runtime/kernels:layers",
        "//runtime/kernels:products",
    ],
)
