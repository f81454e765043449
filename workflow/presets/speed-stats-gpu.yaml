# The 13 cases of a "Speed stats" comment, at their original size. The DDP ones need two GPUs.
device: cuda

suites:
  resnet: &resnet
    command: >-
      python workloads/classifier.py --device {device} --steps {steps}
      --model resnet50 --classes 1000 --image-size 224 --batch-size {batch_size} {flags}
    matrix: {batch_size: [16, 8, 4, 2, 1]}
    samples_per_step: "{batch_size}"
    baseline: false
    speed: {at_least: 0.9, max_seconds: 300}
    reference: {flags: ""}
    candidates:
      foreach: {flags: --extension}

  resnet-ddp:
    <<: *resnet
    command: >-
      torchrun workloads/classifier.py --device {device} --steps {steps}
      --model resnet50 --classes 1000 --image-size 224 --batch-size {batch_size} {flags}
    topology: 1n2g
    samples_per_step: "{batch_size} * {ranks}"

  loader:
    command: python workloads/loader.py --steps {steps} --batch-size 32 --image-size 224 --workers {workers} {flags}
    matrix: {workers: [1, 4, 8]}
    samples_per_step: 32
    step_is: batch
    speed: {at_least: 0, max_seconds: 300}
    reference: {flags: ""}
    candidates:
      tensors: {flags: --tensors}
