title: modded-nanogpt, record 11
source: https://github.com/KellerJordan/modded-nanogpt/blob/f411b3d346aa52d3504324ca93c230fd84c6c07f/README.md
logs:
  git: https://github.com/KellerJordan/modded-nanogpt
  commit: f411b3d346aa52d3504324ca93c230fd84c6c07f
  folder: records/track_1_short/2024-11-10_UNetDoubleLr
  in_corpus: modded-nanogpt/2024-11-unet
defaults: {of: validation, reduce: last}
figures:
  minutes: {published: 7.2, files: c87bb826-797b-4f37-98c7-d3a5dad2de74.txt, metric: timestamp, divided_by: 60}
