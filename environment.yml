name: tenter
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch-cpu=2.14.1
  - libabseil=20260526.0
  - libhwy=1.4.0
  - gtest=1.17.0
  - gmock=1.17.0
  - benchmark=1.9.5
  - onednn=3.13.4  # this and the next are peers in the benchmark
  - onnxruntime-cpp=1.24.2=*cpu
  - zlib=1.3.2  # for the pixel example
  - nlohmann_json=3.12.0
  - libzip=1.12.1
  - libsndfile=1.2.2  # for the speech example
  - safetensors=0.7.0  # for the tests
  - gxx=15.3.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - cuda-nvrtc-dev=13.0.88
  - cuda-cudart-dev=13.0.96
  - clang-tools=22.1.0
  - clang-22=22.1.0  # for the headers that clang-tidy needs
  - compiler-rt22=22.1.0  # for the fuzzer
  - ruff=0.16.9
  - mypy=1.20.0
