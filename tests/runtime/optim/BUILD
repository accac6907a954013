# Tests of the optimizers against LibTorch's.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "optimizer_test",
    srcs = ["optimizer_test.cc"],
    precompiled = "torch",
    deps = ["//runtime/engine/optim"],
)
