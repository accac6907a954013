# LibTorch, NCCL and the CUDA libraries of PyTorch's own wheel, for `tools/dev --cuda`.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.11.0
      - nvidia-cuda-crt==13.0.*
      - nvidia-cuda-cccl==13.0.*
