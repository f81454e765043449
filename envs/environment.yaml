# conda env create --file envs/environment.yaml && conda activate samestep
name: samestep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - git
  - pip:
      - -r requirements.txt
      - -e ..
