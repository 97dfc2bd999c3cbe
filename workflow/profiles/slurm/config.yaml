# Needs snakemake-executor-plugin-slurm. Add slurm_partition and slurm_account as the cluster requires.
# The memory and the minutes are for a human-size reference.
executor: slurm
jobs: 32
latency-wait: 60
# squeue works on clusters that keep no accounts, too.
slurm-status-command: squeue
default-resources:
  mem_mb: 8000
  runtime: 60
set-resources:
  join:
    mem_mb: 1000
  gather:
    mem_mb: 10000
    runtime: 240
  records:
    mem_mb: 20000
    runtime: 240
  # The rules of sets.smk, for 32 human assemblies in a part.
  sort_part:
    mem_mb: 64000
    runtime: 240
  merge_parts:
    mem_mb: 128000
    runtime: 480
  finish_set:
    mem_mb: 200000
    runtime: 960
