workspace(name = "baton")

# Bazel's built-in additions to this file would download these. Stand-ins keep the build offline.
local_repository(
    name = "rules_cc",
    path = "third_party/stubs/rules_cc",
)

local_repository(
    name = "bazel_skylib",
    path = "third_party/stubs/bazel_skylib",
)

local_repository(
    name = "rules_python",
    path = "third_party/stubs/rules_python",
)

load("//third_party:environment.bzl", "pinned_environment")

pinned_environment(name = "environment")

register_toolchains("@environment//:toolchain")
