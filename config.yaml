# Every key is described in docs/config.md.
device: auto
# These jobs are so short that importing torch in each would take most of the time.
share_import: true
serving_folder: true

suites:
  # Do the multi-tensor optimizer kernels train a ResNet exactly as the per-tensor loop does?
  resnet:
    command: >-
      python workloads/classifier.py --device {device} --steps {steps}
      --model resnet18 --image-size 64 --batch-size {batch_size} {flags}
    matrix: {batch_size: [16]}
    samples_per_step: "{batch_size}"
    threads: 2
    reference: {flags: ""}
    candidates:
      foreach: {flags: --extension}

  lm:
    command: python workloads/lm.py --device {device} --steps {steps} --batch-size 8 --accumulate 2 {flags}
    samples_per_step: 8 * 2
    steps: 20
    threads: 2
    reference: {flags: ""}
    candidates:
      checkpoint: {flags: --checkpoint}
      fused: {flags: --fused}

  # Two of the "Speed stats" cases. workflow/presets/ has all 13.
  speed-resnet:
    command: >-
      python workloads/classifier.py --device {device} --steps {steps}
      --model resnet18 --image-size 32 --batch-size 2 {flags}
    samples_per_step: 2
    baseline: false
    speed: {at_least: 0.95, max_seconds: 180}
    reference: {flags: ""}
    candidates:
      foreach: {flags: --extension}

  speed-loader:
    command: python workloads/loader.py --steps {steps} --batch-size 4 --image-size 64 --workers 1 {flags}
    samples_per_step: 4
    step_is: batch
    speed: {at_least: 0.95, max_seconds: 90}
    reference: {flags: ""}
    candidates:
      tensors: {flags: --tensors}

  # Four of the mixed-precision cells. workflow/presets/ has all 44.
  mixed-precision:
    command: >-
      python workloads/classifier.py --device {device} --steps {steps}
      --opt-level {level} --loss-scale {scale} --keep-batchnorm-fp32 {bn} {flags}
    matrix:
      - {level: O0, scale: None, bn: None}
      - {level: O1, scale: dynamic, bn: None}
      - {level: O2, scale: 128.0, bn: True}
      - {level: O2, scale: dynamic, bn: False}
    timed: false
    numerics: identical
    reference: {flags: ""}
    candidates:
      extension: {flags: --extension}

  # The inference server, at a small size. workflow/presets/ has this suite and the next two at their original sizes.
  serving:
    command: >-
      python workloads/serve.py --device {device} --model resnet18 --image-size 64 --requests 100 --workers 2
      --batch-size {batch_size} --compile {compile} --backend aot_eager
    matrix: {batch_size: [1, 8], compile: [false, true]}
    serving: true
    repeats: 2

  scaling:
    # Ranks that are forks of torchrun need not import torch again. That works on CPU only.
    command: torchrun --run-path --start-method fork workloads/lm.py --steps {steps} --batch-size 32
    device: cpu
    env: {PYTHONPATH: workloads}
    topology: [1n1g, 1n2g]
    samples_per_step: 32 * {ranks}
    steps: 60
    warmup: 5
    repeats: 2
    baseline: false

  batch-sweep:
    command: python workloads/classifier.py --device {device} --steps {steps} --model resnet18 --batch-size {batch_size}
    sweep: {first: 8, last: 64, epochs: 2, epoch_samples: 256}
    threads: 2
    baseline: false
