#!/bin/bash
#BSUB -J env
#BSUB -q p1
#BSUB -n 8
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=8GB]"
#BSUB -gpu "num=1:mode=exclusive_process"
#BSUB -W 72:00
#BSUB -wa URG
#BSUB -wt 5
#BSUB -o env-%J.out

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
exec hpcrun --site dtu env.sif python train.py --epochs 3
