# snakemake report --profile profiles/slurm
executor: slurm
jobs: 50
# The other jobs go on after one is cancelled, and the report says which it was.
keep-going: true
latency-wait: 60
default-resources:
  runtime: 120
  mem_mb: 16000
  # slurm_partition: gpu
  # slurm_account: research
# On a cluster without accounting:
# slurm-no-account: true
# slurm-status-command: squeue
