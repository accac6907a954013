# Reads a .pt2 file of torch.export, and runs its graph by calling the ATen operators that it names.

load("//tools:rules.bzl", "baton_library")

baton_library(
    name = "exported",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["exported_model.h"],
    ),
    hdrs = ["exported_model.h"],
    precompiled = "torch",
    visibility = [
        "//compiler:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//compiler/frontend:fractions",
        "//compiler/frontend:model",
        "//compiler/frontend/provenance",
        "//runtime/base/error",
        "//runtime/base/text",
        "//third_party:mlir",
    ],
)
