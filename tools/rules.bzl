"""The C++ rules that every Baton package uses."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

def baton_library(name, precompiled = "standard", copts = [], deps = [], **arguments):
    """A C++ library.

    Args:
      name: the target's name.
      precompiled: "standard", "torch" or "mlir": the heaviest headers that the sources include.
      copts: further compiler flags.
      deps: the libraries that it uses, apart from fmt and those that `precompiled` names.
      **arguments: passed on to cc_library.
    """
    header = "//third_party/precompiled:" + precompiled
    linked = {"mlir": ["fmt", "torch", "mlir"], "standard": ["fmt"], "torch": ["fmt", "torch"]}[precompiled]
    cc_library(
        name = name,
        additional_compiler_inputs = [header],
        copts = ["-include-pch", "$(execpath {})".format(header)] + copts,
        deps = deps + ["//third_party:" + library for library in linked],
        **arguments
    )

def baton_binary(name, **arguments):
    baton_library(name = name + "_main", alwayslink = True, **arguments)
    cc_binary(name = name, deps = [name + "_main"])

def baton_test(name, deps = [], data = [], **arguments):
    baton_library(
        name = name + "_cases",
        testonly = True,
        alwayslink = True,
        deps = deps + ["//third_party:gtest"],
        **arguments
    )
    cc_test(name = name, data = data, deps = [name + "_cases"])
