# compute-sanitizer, which one part of the GPU benchmark's bundle takes along.
channels:
  - conda-forge
dependencies:
  - cuda-sanitizer-api=13.1
