#!/bin/bash
#BSUB -J env
#BSUB -q hpc
#BSUB -n 2
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=4GB]"
#BSUB -W 1:00
#BSUB -wa URG
#BSUB -wt 5
#BSUB -o env-%J.out

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
# LSF ends this job if it uses over 8 GB. For more, use `sifkit job --memory GB`.
exec hpcrun --site dtu env.sif python train.py --epochs 3
