# What only the examples need. `tools/dev example` puts it on their path.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - mlflow-skinny==3.4.0
