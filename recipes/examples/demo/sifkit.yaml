version: 1
name: demo
python: "3.12"
pip:
  - numpy
  - scikit-learn
tests:
  - python -c "import numpy, sklearn"
