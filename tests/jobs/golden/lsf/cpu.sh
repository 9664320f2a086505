#!/bin/bash
#BSUB -J env
#BSUB -q hpc
#BSUB -n 3
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=3413MB]"
#BSUB -W 0:02
#BSUB -wa USR1
#BSUB -wt 1
#BSUB -o env-%J.out

exec hpcrun --site dtu env.sif python train.py --epochs 3
