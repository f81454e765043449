title: DLPerf ResNet-50, the README's table
source: https://github.com/Oneflow-Inc/DLPerf/blob/e36df2eadc2e998afcdf64dda73e0071eb5aee5f/Tensorflow/resnet50v1.5/readme.md
logs:
  git: https://github.com/Oneflow-Inc/DLPerf
  commit: e36df2eadc2e998afcdf64dda73e0071eb5aee5f
  folder: Tensorflow/resnet50v1.5/logs/tensorflow/resnet50
  in_corpus: dlperf/tf2-resnet50
# The rates that the logs print. The first includes start-up.
defaults: {runs: 5, metric: throughput, skip: 1, round_runs: 2}
figures:
  1n1g average: {published: 321.87, files: 1n1g/*.log}
  1n1g median: {published: 321.80, files: 1n1g/*.log, aggregate: median}
  1n2g average: {published: 573.32, files: 1n2g/*.log}
  1n2g median: {published: 574.66, files: 1n2g/*.log, aggregate: median}
  1n2g speedup: {published: 1.79, files: 1n2g/*.log, aggregate: median, ratio_to: 1n1g median}
  1n4g average: {published: 1141.43, files: 1n4g/*.log}
  1n4g median: {published: 1143.46, files: 1n4g/*.log, aggregate: median}
  1n4g speedup: {published: 3.55, files: 1n4g/*.log, aggregate: median, ratio_to: 1n1g median}
  1n8g average: {published: 2465.95, files: 1n8g/*.log}
  1n8g median: {published: 2458.74, files: 1n8g/*.log, aggregate: median}
  1n8g speedup: {published: 7.64, files: 1n8g/*.log, aggregate: median, ratio_to: 1n1g median}
  2n8g average: {published: 4850.50, files: 2n8g/*.log}
  2n8g median: {published: 4849.68, files: 2n8g/*.log, aggregate: median}
  2n8g speedup: {published: 15.07, files: 2n8g/*.log, aggregate: median, ratio_to: 1n1g median}
  4n8g average: {published: 9412.91, files: 4n8g/*.log}
  4n8g median: {published: 9418.44, files: 4n8g/*.log, aggregate: median}
  4n8g speedup: {published: 29.27, files: 4n8g/*.log, aggregate: median, ratio_to: 1n1g median}
