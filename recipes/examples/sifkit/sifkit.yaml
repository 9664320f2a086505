# sifkit as an image, for machines with no Python 3.11: hpcrun sifkit.sif sifkit pull ...
name: sifkit
python: "3.12"
pip:
  - ../../..
tests:
  - sifkit --version
  - sifkit sites lumi
  - python -c "import sifkit.store.pull"
