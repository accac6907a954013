# The layers. Each package is visible to its own layer and those above, so code only depends downwards.
# The runtime's five are the lowest, and may not link what only the compiler needs.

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

package_group(
    name = "from_app",
    includes = [":from_driver"],
    packages = ["//runtime/app/..."],
)

package_group(
    name = "from_engine",
    includes = [
        ":from_app",
        ":from_compiler",
    ],
    packages = [
        "//benchmarks/...",
        "//runtime/engine/...",
    ],
)

package_group(
    name = "from_io",
    includes = [":from_engine"],
    packages = ["//runtime/io/..."],
)

package_group(
    name = "from_program",
    includes = [":from_io"],
    packages = ["//runtime/program/..."],
)

package_group(
    name = "from_base",
    includes = [":from_program"],
    packages = ["//runtime/base/..."],
)
