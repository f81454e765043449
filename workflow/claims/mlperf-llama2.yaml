title: MLPerf Training v4.0, Llama 2 70B LoRA on one SMC H100 node
source: https://smc.co/mlperfv40/results/llama2-70b-lora
logs:
  git: https://github.com/mlcommons/training_results_v4.0
  commit: 6fe954378efe4a1a1bd665550b18ff8f26018def
  folder: smc-ac-power/results/1xSMC-H100-SXM-80GB/llama2_70b_lora
  in_corpus: mlperf/v4.0-smc-llama2-lora
  format: mlperf
figures:
  minutes to train:
    published: 29.10069
    files: result_*.txt
    runs: 10
    of: summary
    metric: time_to_train
    divided_by: 60
    aggregate: trimmed_mean
    scaling_file: scaling.json
