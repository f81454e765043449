# One stage: Snakemake decides what to rerun, and DVC compares the figures between commits.
stages:
  report:
    cmd: PATH="$PATH:$PWD/.venv/bin" snakemake --cores 8 metrics
    always_changed: true
    metrics:
      - metrics/summary.json:
          cache: false
          persist: true
    plots:
      - metrics/losses.csv:
          template: scatter
          x: step
          y: loss
          cache: false
          persist: true
