#!/bin/bash
#SBATCH --job-name=env
#SBATCH --account=ehpc01
#SBATCH --qos=acc_debug
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=80
#SBATCH --time=1:00:00
#SBATCH --signal=URG@300
#SBATCH --output=env-%j.out

export HPCRUN_WARNING=TERM  # hpcrun turns SIGURG into this, if there is a handler.
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # Slurm 22.05 to 23.02 need it.
srun hpcrun --site mn5 --stage env.sif torchrun train.py
