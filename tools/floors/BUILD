# The floors of the house. Each package is visible to its own floor and those above, so code only looks down.
# The runtime is the lowest, and may not link what only the compiler needs.

package_group(
    name = "from_driver",
    packages = [
        "//api/...",
        "//driver/...",
        "//tests/...",
        "//tools/...",
    ],
)

package_group(
    name = "from_passes",
    includes = [":from_driver"],
    packages = ["//passes/..."],
)

package_group(
    name = "from_compiler",
    includes = [":from_passes"],
    packages = ["//compiler/..."],
)
