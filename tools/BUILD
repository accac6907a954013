# The developer entry point, and the thin mains of baton, baton-run and baton-opt.

load("//tools:rules.bzl", "baton_binary")

baton_binary(
    name = "baton-run",
    srcs = ["baton_run.cc"],
    deps = [
        "//runtime/app/cli:runner_command",
        "//third_party:mimalloc",
    ],
)

baton_binary(
    name = "baton",
    srcs = ["baton.cc"],
    deps = ["//driver/cli"],
)

baton_binary(
    name = "baton-opt",
    srcs = ["baton_opt.cc"],
    precompiled = "mlir",
    deps = [
        "//compiler/ir",
        "//passes/registry",
    ],
)
