# PyTorch's inference benchmark at its original size: 100 requests to a ResNet-18 at 250 px.
device: cuda

suites:
  serving-gpu:
    command: >-
      python workloads/serve.py --device {device} --model resnet18 --image-size 250 --requests 100
      --batch-size {batch_size} --compile {compile}
    matrix: {batch_size: [1, 32, 64, 128, 256], compile: [false, true]}
    serving: true
    gpus: 1
    repeats: 10
