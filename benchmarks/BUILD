# The benchmarks that call Baton's kernels directly. The others are Python modules.

load("//tools:rules.bzl", "baton_binary")

baton_binary(
    name = "matmul",
    srcs = ["matmul.cc"],
    precompiled = "torch",
    deps = [
        "//runtime/engine/kernels:buffer",
        "//runtime/engine/kernels:layers",
        "//runtime/engine/kernels:products",
    ],
)
