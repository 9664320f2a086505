#!/bin/bash
#BSUB -J my_run_1
#BSUB -q p1
#BSUB -n 16
#BSUB -R "span[hosts=1]"
#BSUB -R "rusage[mem=8GB]"
#BSUB -gpu "num=2:mode=exclusive_process"
#BSUB -W 1:00
#BSUB -wa URG
#BSUB -wt 5
#BSUB -o my_run_1-%J.out

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
export WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=127.0.0.1
for rank in {0..1}; do
    RANK=$rank LOCAL_RANK=$rank hpcrun --site dtu --env A=b env.sif python train.py --epochs 3 &
    tasks+=($!)
done
trap 'kill -URG "${tasks[@]}"' URG USR1
while [[ $(jobs -rp) ]]; do wait "${tasks[@]}"; done  # A signal ends `wait` early, so wait again.
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done
exit $status
