name: science
channels: [conda-forge]
dependencies:
  - python=3.12
  - numpy
  - scipy
  - pandas
  - scikit-learn
  - matplotlib-base
  - xarray
  - jupyterlab
