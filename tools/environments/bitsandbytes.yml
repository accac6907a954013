# The reference and the peer for quantized weights. It is installed without dependencies, since the libraries have those.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - bitsandbytes==0.51.0
