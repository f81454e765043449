title: DLPerf ResNet-50, the result JSON
source: https://github.com/Oneflow-Inc/DLPerf/blob/e36df2eadc2e998afcdf64dda73e0071eb5aee5f/Tensorflow/resnet50v1.5/result/resnet50_result.json
logs:
  git: https://github.com/Oneflow-Inc/DLPerf
  commit: e36df2eadc2e998afcdf64dda73e0071eb5aee5f
  folder: Tensorflow/resnet50v1.5/logs/tensorflow/resnet50
  in_corpus: dlperf/tf2-resnet50
# The same logs as the table, by their timestamps. `times` is the batch over all devices.
defaults: {runs: 5, metric: timestamp, reduce: rate, round_runs: 2}
figures:
  1n1g average: {published: 321.80, files: 1n1g/*.log, times: 128}
  1n1g median: {published: 321.74, files: 1n1g/*.log, times: 128, aggregate: median}
  1n2g average: {published: 573.23, files: 1n2g/*.log, times: 256}
  1n2g median: {published: 574.59, files: 1n2g/*.log, times: 256, aggregate: median}
  1n2g speedup: {published: 1.79, files: 1n2g/*.log, times: 256, aggregate: median, ratio_to: 1n1g median}
  1n4g average: {published: 1141.27, files: 1n4g/*.log, times: 512}
  1n4g median: {published: 1143.29, files: 1n4g/*.log, times: 512, aggregate: median}
  1n4g speedup: {published: 3.55, files: 1n4g/*.log, times: 512, aggregate: median, ratio_to: 1n1g median}
  1n8g average: {published: 2465.45, files: 1n8g/*.log, times: 1024}
  1n8g median: {published: 2458.22, files: 1n8g/*.log, times: 1024, aggregate: median}
  1n8g speedup: {published: 7.64, files: 1n8g/*.log, times: 1024, aggregate: median, ratio_to: 1n1g median}
  2n8g average: {published: 4849.54, files: 2n8g/*.log, times: 2048}
  2n8g median: {published: 4848.89, files: 2n8g/*.log, times: 2048, aggregate: median}
  2n8g speedup: {published: 15.07, files: 2n8g/*.log, times: 2048, aggregate: median, ratio_to: 1n1g median}
  4n8g average: {published: 9409.84, files: 4n8g/*.log, times: 4096}
  4n8g median: {published: 9415.85, files: 4n8g/*.log, times: 4096, aggregate: median}
  4n8g speedup: {published: 29.27, files: 4n8g/*.log, times: 4096, aggregate: median, ratio_to: 1n1g median}
