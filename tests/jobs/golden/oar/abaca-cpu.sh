#!/bin/bash
#OAR --name env
#OAR -q abaca
#OAR -l /host=1/core=4,walltime=1:00:00
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out

exec hpcrun --site abaca env.sif python train.py --epochs 3
