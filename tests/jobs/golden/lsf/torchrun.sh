#!/bin/bash
#BSUB -J env
#BSUB -P p1
#BSUB -q p1
#BSUB -n 16
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=8GB]"
#BSUB -gpu "num=2:mode=exclusive_process"
#BSUB -W 1:00
#BSUB -wa URG
#BSUB -wt 5
#BSUB -o env-%J.out

export HPCRUN_WARNING=TERM  # hpcrun turns SIGURG into this, if there is a handler.
exec hpcrun --site dtu env.sif torchrun train.py
