#!/bin/bash
#OAR --name env
#OAR -q abaca
#OAR -l /host=1/core=1,walltime=1:00:00
#OAR --checkpoint 300
#OAR --signal 23
#OAR --array 14
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
export HPC_ARRAY_INDEX=$(set -- {0..9} {20..40..10} {77..77}; echo "${!OAR_ARRAY_INDEX}")
exec hpcrun --site abaca env.sif python train.py --seed "$HPC_ARRAY_INDEX" --out 'my runs/'"$HPC_ARRAY_INDEX"
