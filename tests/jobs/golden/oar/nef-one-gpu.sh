#!/bin/bash
#OAR --name env
#OAR -l /nodes=1/gpunum=1,walltime=1:00:00
#OAR --checkpoint 300
#OAR --signal 10
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out
#OAR -a 7
#OAR -a 8
#OAR -p gpu='YES' and gpucapability>='5.2'

exec hpcrun --site nef env.sif python train.py --epochs 3
