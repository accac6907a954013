# Tests of the runtime around the executor, on a program that is written out here and needs no compiler.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "runtime_test",
    srcs = glob([
        "*.cc",
        "*.h",
        "*/*.cc",
    ]),
    precompiled = "torch",
    deps = [
        "//runtime/app/launch",
        "//runtime/app/supervisor",
        "//runtime/engine/gpu",
        "//runtime/engine/step",
        "//runtime/engine/transport:backend",
        "//runtime/engine/transport:shared_memory",
        "//runtime/program/artifact",
        "//runtime/program/artifact:encoding",
    ],
)
