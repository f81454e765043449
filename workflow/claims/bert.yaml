title: BERT pretraining on V100, in sequences a second
source: https://github.com/PaddlePaddle/Perf/blob/e7a07c4d39e04de5e24652daaf02d204f0209acb/Bert/OtherReports/PyTorch/README.md
logs:
  git: https://github.com/PaddlePaddle/Perf
  commit: e7a07c4d39e04de5e24652daaf02d204f0209acb
  folder: Bert/OtherReports/PyTorch/logs/V100_LOG
  in_corpus: dllogger-stdout/paddleperf-bert
  renamed:
    bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp16_bs96_gpu1.log: v100_fp16_bs96_gpu1.log
    bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp16_bs96_gpu32.log: v100_fp16_bs96_gpu32.log
    bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp16_bs96_gpu8.log: v100_fp16_bs96_gpu8.log
    bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp32_bs96_gpu1.log: v100_fp32_bs96_gpu1.log
    bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp32_bs96_gpu32.log: v100_fp32_bs96_gpu32.log
    bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp32_bs96_gpu8.log: v100_fp32_bs96_gpu8.log
defaults: {of: summary, metric: training_sequences_per_second}
figures:
  fp16, 1 GPU:
    published: 639.16
    files: bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp16_bs96_gpu1.log
  fp16, 32 GPU:
    published: 16610.6
    files: bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp16_bs96_gpu32.log
  fp16, 8 GPU:
    published: 5055.56
    files: bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp16_bs96_gpu8.log
  fp32, 1 GPU:
    published: 158.611
    files: bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp32_bs96_gpu1.log
  fp32, 32 GPU:
    published: 3496.94
    files: bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp32_bs96_gpu32.log
  fp32, 8 GPU:
    published: 1232.11
    files: bert_base_lamb_pretraining.pyt_bert_pretraining_phase1_fp32_bs96_gpu8.log
