# Doubles the batch of a ResNet-50 at 224 px until the GPU is full.
device: cuda

suites:
  batch-sweep-gpu:
    command: >-
      python workloads/classifier.py --device {device} --steps {steps}
      --model resnet50 --classes 1000 --image-size 224 --batch-size {batch_size}
    sweep: {first: 16, last: 8192, epochs: 3, epoch_samples: 4096}
    warmup: 3
    gpus: 1
    baseline: false
