# What the benchmark `objectives` compares with. It is installed without dependencies, since the libraries have those.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - trl==1.21.0
      - sentence-transformers==6.3.0
      - scikit-learn==1.7.2
      - scipy==1.16.2
      - joblib==1.5.2
      - threadpoolctl==3.6.0
