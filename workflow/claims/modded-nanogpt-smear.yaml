title: modded-nanogpt, Smear
source: https://github.com/KellerJordan/modded-nanogpt/blob/f411b3d346aa52d3504324ca93c230fd84c6c07f/records/track_1_short/2025-09-18_Smear/README.md
logs:
  git: https://github.com/KellerJordan/modded-nanogpt
  commit: f411b3d346aa52d3504324ca93c230fd84c6c07f
  folder: records/track_1_short/2025-09-18_Smear
  in_corpus: modded-nanogpt/smear
defaults: {of: validation, reduce: last}
figures:
  mean loss: {published: 3.2790, files: "*.txt", runs: 10, metric: loss}
  loss deviation: {published: 0.0011, files: "*.txt", runs: 10, metric: loss, aggregate: deviation}
  p of a loss below 3.28: {published: 0.0084, files: "*.txt", runs: 10, metric: loss, aggregate: t_test, below: 3.28}
  mean seconds: {published: 152.7901, files: "*.txt", runs: 10, metric: timestamp}
  seconds deviation: {published: 0.0269, files: "*.txt", runs: 10, metric: timestamp, aggregate: deviation}
