#!/bin/bash
#OAR --name env
#OAR -q abaca
#OAR -l /host=2/gpu=2,walltime=1:00:00
#OAR --checkpoint 300
#OAR --signal 23
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out

export HPCRUN_WARNING=USR1  # hpcrun turns SIGURG into this, if there is a handler.
nodes=($(uniq "$OAR_NODEFILE"))
export WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=${nodes[0]}
task() {
    RANK=$1 LOCAL_RANK=$(($1 % 2)) hpcrun --site abaca --env HPC_ONE_PROGRAM=1 env.sif python train.py --epochs 3 < /dev/null
}

# oarsh does not pass on the environment or signals, so this script sends both to each node.
setup=$(unset CUDA_VISIBLE_DEVICES HOSTNAME; export -p; declare -f task; printf 'cd %q' "$PWD")
for rank in {0..3}; do
    oarsh "${nodes[rank / 2]}" bash -s "job-$OAR_JOB_ID" <<< "$setup && task $rank" &
    tasks+=($!)
done
warn="pkill -URG -P \$(pgrep -d, -fx 'bash -s job-$OAR_JOB_ID')"
trap 'for node in "${nodes[@]}"; do oarsh "$node" bash <<< "$warn"; done' URG USR1
while [[ $(jobs -rp) ]]; do wait "${tasks[@]}"; done  # A signal ends `wait` early, so wait again.
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done
exit $status
