#!/bin/bash
#BSUB -J env
#BSUB -q p1
#BSUB -n 8
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=8GB]"
#BSUB -gpu "num=1:mode=exclusive_process"
#BSUB -W 1:00
#BSUB -wa USR1
#BSUB -wt 5
#BSUB -o env-%J.out

# Each run submits the next run, which starts only if this one fails or runs out of time.
export SIFKIT_RESTART=${SIFKIT_RESTART:-0}
if ((SIFKIT_RESTART < 2)); then
    SIFKIT_RESTART=$((SIFKIT_RESTART + 1)) bsub -w "exit($LSB_JOBID)" -ti < "$0"
fi

exec hpcrun --site dtu env.sif python train.py --epochs 3
