#!/bin/bash
#OAR --name env
#OAR -l /nodes=1/gpunum=1,walltime=1:00:00
#OAR --checkpoint 300
#OAR --signal 23
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out
#OAR -a 7
#OAR -a 8
#OAR -p gpu='YES' and gpucapability>='5.2'

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
exec hpcrun --site nef env.sif python train.py --epochs 3
