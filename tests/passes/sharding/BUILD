# Tests of the sharding rules, against what LibTorch computes on the parts.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "sharding_test",
    srcs = glob(["*.cc"]),
    precompiled = "mlir",
    deps = [
        "//compiler/ir",
        "//passes/sharding",
    ],
)
