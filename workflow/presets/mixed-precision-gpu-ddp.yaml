# All 44 cells at their original size: ResNet-50, with a batch of 128 on each of two GPUs under DDP.
device: cuda

suites:
  mixed-precision-gpu-ddp:
    command: >-
      torchrun workloads/classifier.py --device {device} --steps {steps}
      --model resnet50 --classes 1000 --image-size 224 --batch-size 128
      --opt-level {level} --loss-scale {scale} --keep-batchnorm-fp32 {bn} --fused-adam {adam} {flags}
    matrix:
      - {level: [O0, O1, O2, O3], scale: &scales [None, 1.0, 128.0, dynamic], bn: [None, True, False], adam: False}
      - {level: O2, scale: *scales, bn: None, adam: True}
    exclude: {level: O1, bn: [True, False]}
    topology: 1n2g
    samples_per_step: 128 * {ranks}
    steps: 20
    warmup: 3
    reference: {flags: ""}
    candidates:
      extension: {flags: --extension}
