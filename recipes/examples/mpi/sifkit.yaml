# mpi4py gets LUMI's own MPI on LUMI, and MPICH elsewhere. See allreduce.py for the commands.
version: 1
name: mpi
conda:
  - mpi4py
  - numpy
tests:
  - python -c "import mpi4py, numpy"
