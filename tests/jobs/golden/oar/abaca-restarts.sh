#!/bin/bash
#OAR --name env
#OAR -q abaca
#OAR -l /host=1/gpu=1,walltime=12:00:00
#OAR -t besteffort
#OAR -t idempotent
#OAR --checkpoint 300
#OAR --signal 10
#OAR -O env-%jobid%.out
#OAR -E env-%jobid%.out

# OAR does not count restarts, so the count is kept in a file next to this script.
export SIFKIT_RESTART=$(cat "$0.restarts" 2>/dev/null || echo 0)

hpcrun --site abaca env.sif python train.py --epochs 3 &
tasks=($!)
trap 'kill -USR1 $!' USR1
while [[ $(jobs -rp) ]]; do wait "${tasks[@]}"; done  # A signal ends `wait` early, so wait again.
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done

# OAR resubmits a job that exits with 99 after more than a minute.
if ((status != 0 && SIFKIT_RESTART < 5)); then
    echo $((SIFKIT_RESTART + 1)) > "$0.restarts" || exit 1
    sleep $((SECONDS < 62 ? 62 - SECONDS : 0))
    exit 99
fi
rm -f "$0.restarts"
exit $((status == 99 ? 1 : status))
