# A notebook environment for a machine with an NVIDIA driver. From the root of a clone:
#   conda env create -f environment.yml && conda activate gpudr && jupyter lab notebooks
name: gpudr
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - array-api-compat>=1.14
  - array-api-extra>=0.11
  - cupy>=14
  - dask-core
  - distributed
  - joblib
  - jupyterlab
  - llvmlite>=0.44
  - matplotlib-base
  - narwhals>=2.0
  - networkx
  - numba>=0.61.2
  - numpy>=2.2.5
  - pandas
  - psutil
  - scikit-bio
  - scikit-learn>=1.6
  - scipy>=1.15
  - threadpoolctl>=3.5
  - tqdm
  - pip
  - pip:
      - .[plot]
