#!/bin/bash
#BSUB -J env
#BSUB -q hpc
#BSUB -n 3
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=3413MB]"
#BSUB -W 0:02
#BSUB -wa URG
#BSUB -wt 1
#BSUB -o env-%J.out

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
exec hpcrun --site dtu env.sif python train.py --epochs 3
