# Tests of the ranks' programs and of the proof that they cannot deadlock.

load("//tools:rules.bzl", "baton_test")

baton_test(
    name = "proof_test",
    srcs = ["proof_test.cc"],
    deps = [
        "//passes/distribute:proof",
        "//passes/schedule",
        "//runtime/program",
    ],
)
