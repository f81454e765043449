title: modded-nanogpt, TransposeCopyBackward
source: https://github.com/KellerJordan/modded-nanogpt/blob/f411b3d346aa52d3504324ca93c230fd84c6c07f/records/track_1_short/2026-02-28_TransposeCopyBackward/README.md
logs:
  git: https://github.com/KellerJordan/modded-nanogpt
  commit: f411b3d346aa52d3504324ca93c230fd84c6c07f
  folder: records/track_1_short/2026-02-28_TransposeCopyBackward
  in_corpus: modded-nanogpt/transpose-copy
defaults: {of: validation, reduce: last}
figures:
  baseline mean loss: {published: 3.2791, files: "baseline/*.txt", runs: 6, metric: loss}
  baseline loss deviation: {published: 0.0006, files: "baseline/*.txt", runs: 6, metric: loss, aggregate: deviation}
  baseline p of a loss below 3.28: {published: 0.0091, files: "baseline/*.txt", runs: 6, metric: loss, aggregate: t_test, below: 3.28}
  baseline mean seconds: {published: 88.3765, files: "baseline/*.txt", runs: 6, metric: timestamp}
  baseline seconds deviation: {published: 0.0974, files: "baseline/*.txt", runs: 6, metric: timestamp, aggregate: deviation}
  new mean loss: {published: 3.2789, files: "this_pr/*.txt", runs: 6, metric: loss}
  new loss deviation: {published: 0.0006, files: "this_pr/*.txt", runs: 6, metric: loss, aggregate: deviation}
  new p of a loss below 3.28: {published: 0.0026, files: "this_pr/*.txt", runs: 6, metric: loss, aggregate: t_test, below: 3.28}
  new mean seconds: {published: 87.9355, files: "this_pr/*.txt", runs: 6, metric: timestamp}
  new seconds deviation: {published: 0.1931, files: "this_pr/*.txt", runs: 6, metric: timestamp, aggregate: deviation}
