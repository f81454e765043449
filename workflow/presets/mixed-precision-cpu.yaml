# All 44 cells of apex's mixed-precision check, on a small conv net. See docs/suites.md.
device: cpu

suites:
  mixed-precision-sgd: &cells
    command: >-
      python workloads/classifier.py --device {device} --steps {steps}
      --opt-level {level} --loss-scale {scale} --keep-batchnorm-fp32 {bn} --fused-adam {adam} {flags}
    matrix:
      level: [O0, O1, O2]
      scale: &scales [None, 1.0, 128.0, dynamic]
      bn: [None, True, False]
      adam: False
    exclude: {level: O1, bn: [True, False]}
    timed: false
    numerics: identical
    reference: {flags: ""}
    candidates:
      extension: {flags: --extension}

  # On CPU, foreach SGD rounds its momentum factor to the weights' dtype.
  mixed-precision-half:
    <<: *cells
    matrix: {level: O3, scale: *scales, bn: [None, True, False], adam: False}
    exclude: []
    numerics: equivalent

  # Fused Adam orders its arithmetic differently, which moves the last bits of the master weights.
  mixed-precision-adam:
    <<: *cells
    matrix: {level: O2, scale: *scales, bn: None, adam: True}
    exclude: []
    numerics: equivalent
