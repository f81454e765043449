# snakemake report --profile profiles/slurm
executor: slurm
jobs: 50
# The other jobs go on after one is cancelled, and the report says which it was.
keep-going: true
latency-wait: 60
default-resources:
  runtime: 120
  # For each thread of each rank.
  mem_mb_per_cpu: 16000
  # slurm_partition: gpu
  # slurm_account: research
# On a cluster without accounting:
# slurm-no-account: true
# slurm-status-command: squeue
