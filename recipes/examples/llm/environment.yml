name: llm
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.9.1
      - transformers
      - datasets
      - scikit-learn
      - pandas
      - matplotlib
