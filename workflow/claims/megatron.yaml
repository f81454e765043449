title: BigScience GPT-2 with Megatron-LM, in seconds an iteration
source: https://github.com/bigscience-workshop/bigscience/blob/3a4bea6d0e2c9d066f7a3b458eb9852509472385/experiments/gpt2.md
logs:
  git: https://github.com/bigscience-workshop/bigscience
  commit: 3a4bea6d0e2c9d066f7a3b458eb9852509472385
  folder: experiments/gpt2-meg
  in_corpus: megatron-stdout/bigscience-gpt2
defaults: {metric: step_time, reduce: median}  # The authors state no formula.
figures:
  base_n16_dp1_tp4_pp16:
    published: 2.738
    files: meg_gpt2_base_n16_dp1_tp4_pp16-1809577.out
    known_different: The authors seem to have taken one steady line. Iteration 80 reads 2738.3 ms.
  base_n4_dp1_tp4_pp4:
    published: 1.381
    files: meg_gpt2_base_n4_dp1_tp4_pp4-1809579.out
  base_n8_dp1_tp4_pp8:
    published: 1.618
    files: meg_gpt2_base_n8_dp1_tp4_pp8-1809562.out
  perf_n16:
    published: 129
    files: meg_gpt2_perf_n16.out
