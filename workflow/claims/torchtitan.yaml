title: torchtitan, Qwen3 14B on B200
source: https://github.com/pytorch/torchtitan/blob/df248332b0f77fce8e8f8e59771a9414d8f882da/results.tsv
logs:
  git: https://github.com/pytorch/torchtitan
  commit: df248332b0f77fce8e8f8e59771a9414d8f882da
  folder: outputs/autoresearch/may19-qwen3-14b
  in_corpus: torchtitan/qwen3-14b-b200
  renamed:
    run107-*/run.log: run107.log
    run264-*/run.log: run264.log
    run46-*/run.log: run46.log
    run87-*/run.log: run87.log
defaults: {reduce: last}
figures:
  run107 tokens a second: {published: 7506, files: run107-*/run.log, metric: tps}
  # The log says N/A, which the table gives as 0.00.
  run107 MFU: {published: 0.00, files: run107-*/run.log, metric: mfu, if_missing: 0}
  run107 peak GiB: {published: 168.7, files: run107-*/run.log, metric: memory, reduce: max}
  run264 tokens a second: {published: 10522, files: run264-*/run.log, metric: tps}
  run264 MFU: {published: 39.40, files: run264-*/run.log, metric: mfu}
  run264 peak GiB: {published: 169.1, files: run264-*/run.log, metric: memory, reduce: max}
  run46 tokens a second: {published: 8489, files: run46-*/run.log, metric: tps}
  run46 MFU: {published: 35.47, files: run46-*/run.log, metric: mfu}
  run46 peak GiB: {published: 169.0, files: run46-*/run.log, metric: memory, reduce: max}
  run87 tokens a second: {published: 3741, files: run87-*/run.log, metric: tps}
  run87 MFU: {published: 14.01, files: run87-*/run.log, metric: mfu}
  run87 peak GiB: {published: 173.3, files: run87-*/run.log, metric: memory, reduce: max}
