# DLPerf's topologies and repeats, on a transformer of BERT's base size with 96 sequences on each GPU.
# Those of several nodes need a cluster.
device: cuda

suites:
  scaling-gpu:
    command: >-
      torchrun workloads/lm.py --device {device} --steps {steps} --bf16 --fused --batch-size 96
      --layers 12 --width 768 --heads 12 --context 128 --vocabulary 30528 --lr 0.0001
    topology: [1n1g, 1n4g, 1n8g, 2n8g, 4n8g]
    samples_per_step: 96 * {ranks}
    steps: 120
    warmup: 20
    repeats: 5
    baseline: false
