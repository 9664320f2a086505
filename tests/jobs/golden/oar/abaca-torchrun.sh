#!/bin/bash
#OAR --name env
#OAR -q abaca
#OAR -l /host=2/gpu=2,walltime=1:00:00
#OAR --checkpoint 300
#OAR --signal 23
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out

export HPCRUN_WARNING=TERM  # hpcrun turns SIGURG into this, if there is a handler.
nodes=($(uniq "$OAR_NODEFILE"))
export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR=${nodes[0]}
task() {
    RANK=$1 LOCAL_RANK=$(($1 % 1)) hpcrun --site abaca env.sif torchrun train.py < /dev/null
}

# oarsh does not pass on the environment or signals, so this script sends both to each node.
setup=$(unset CUDA_VISIBLE_DEVICES HOSTNAME; export -p; declare -f task; printf 'cd %q' "$PWD")
for rank in {0..1}; do
    oarsh "${nodes[rank / 1]}" bash -s "job-$OAR_JOB_ID" <<< "$setup && task $rank" &
    tasks+=($!)
done
warn="pkill -URG -P \$(pgrep -d, -fx 'bash -s job-$OAR_JOB_ID')"
trap 'for node in "${nodes[@]}"; do oarsh "$node" bash <<< "$warn"; done' URG
while [[ $(jobs -rp) ]]; do wait "${tasks[@]}"; done  # A signal ends `wait` early, so wait again.
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done
exit $status
