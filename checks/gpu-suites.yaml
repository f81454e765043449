# The parts of `make gpu-check` that run the workflow. Each takes some suites of a config, and replaces some
# of their keys so that they fit the time limit. `flags` are added to the command. In a rehearsal on CPU,
# the keys under `small` replace these in turn. Quote what must reach a command as it is typed.

report-numerics:
  config: config.yaml
  suites:
    resnet:
      small: {flags: --model convnet --image-size 16, baseline: false}
    lm:
      small: {flags: --layers 1 --width 16 --context 8, baseline: false}
    mixed-precision:
      small: {matrix: {level: O0, scale: None, bn: None}}

report-speed:
  config: config.yaml
  suites:
    speed-resnet:
      small: {flags: --model convnet, speed: &brief {at_least: 0, max_seconds: 20}}
    speed-loader:
      small: {speed: *brief}

report-measures:
  config: config.yaml
  suites:
    serving:
      small: {flags: --model convnet --requests 10, matrix: {batch_size: 1, compile: false}, repeats: 1}
    scaling:
      small: {steps: 10, repeats: 1}
    batch-sweep:
      small: {flags: --model convnet, sweep: {first: 8, last: 16}}

mixed-precision:
  config: workflow/presets/mixed-precision-gpu.yaml
  suites:
    mixed-precision-gpu:
      matrix:
        - {level: O1, scale: dynamic, bn: None, adam: "False"}
        - {level: O2, scale: dynamic, bn: None, adam: "True"}
      exclude: []
      baseline: false
      follow_seconds: 20
      small:
        flags: --model convnet --classes 10 --image-size 16 --batch-size 4
        samples_per_step: 4

mixed-precision-ddp:
  config: workflow/presets/mixed-precision-gpu-ddp.yaml
  suites:
    mixed-precision-gpu-ddp:
      matrix: {level: O1, scale: dynamic, bn: None, adam: "False"}
      exclude: []
      baseline: false
      topology: [1n1g, 1n2g]
      follow_seconds: 20
      small:
        flags: --model convnet --classes 10 --image-size 16 --batch-size 4
        samples_per_step: 4 * {ranks}

speed-stats:
  config: workflow/presets/speed-stats-gpu.yaml
  suites:
    resnet:
      matrix: {batch_size: [16]}
      follow_seconds: 20
      speed: {at_least: 0.9, max_seconds: 120}
      small:
        flags: --model convnet --classes 10 --image-size 16
        speed: *brief
    loader:
      matrix: {workers: [4]}
      speed: {at_least: 0, max_seconds: 90}
      small:
        flags: --image-size 32
        matrix: {workers: [1]}
        speed: *brief

serving:
  config: workflow/presets/serving-gpu.yaml
  suites:
    serving-gpu:
      matrix: {batch_size: [32], compile: [false, true]}
      repeats: 2
      small:
        flags: --model convnet --image-size 16 --requests 10 --backend aot_eager
        repeats: 1

scaling:
  config: workflow/presets/scaling-gpu.yaml
  suites:
    scaling-gpu:
      topology: [1n1g, 1n2g]
      repeats: 2
      small:
        flags: --layers 1 --width 24 --context 8 --vocabulary 32
        steps: 30
        repeats: 1

batch-sweep:
  config: workflow/presets/batch-sweep-gpu.yaml
  suites:
    batch-sweep-gpu:
      sweep: {first: 128, last: 8192, epochs: 2, epoch_samples: 2048}
      small:
        flags: --model convnet --classes 10 --image-size 16
        sweep: {first: 16, last: 32, epochs: 2, epoch_samples: 64}
