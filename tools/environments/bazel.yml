# Bazel pins its own Protobuf and Abseil, so it cannot share an environment with LibTorch.
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
