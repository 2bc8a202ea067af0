# Sourced by ./run, which sets $root. Every stage but `pack` needs only the PyTorch CUDA wheel in
# python3, the CUDA toolkit, g++, CMake and ninja: no conda, and no network.

pack=$root/.pack
gpu_build=$root/build/gpu
on_gpu='Cuda*Gpu*'

# Copies the other dependencies from the conda environment, with the C++ library that they need.
stage_pack() (
  TENTER_SETUP=conda
  source "$root/cmake/environment.sh"
  rm -rf "$pack" && mkdir "$pack" && cd "$root/.deps/conda"
  cp -a --parents include/{absl,benchmark,gmock,gtest,hwy,nlohmann} include/{zlib,zconf,zip,zipconf}.h \
    lib/cmake/{absl,benchmark,GTest,hwy} share/cmake/nlohmann_json \
    lib/lib{absl_*,benchmark*,gmock*,gtest*,hwy*,z,stdc++}.so* lib/libgcc_s.so.1 \
    lib/lib{zip,bz2,crypto}.so* "$pack"
  strip --strip-debug "$pack"/lib/lib{stdc++.so.6,gcc_s.so.1}
  du -sh "$pack"
)

stage_build() {
  [[ -d $pack ]] || stage_pack
  local torch
  torch=$(python3 -c 'import torch; print(torch.utils.cmake_prefix_path)')
  # Nothing is compiled for this architecture. Without one, LibTorch's CMake looks for a GPU.
  cmake -S "$root" --preset gpu "-DCMAKE_PREFIX_PATH=$pack;$torch" -DTORCH_CUDA_ARCH_LIST=9.0 \
    "-DCMAKE_CXX_FLAGS=-L$pack/lib" "-DCMAKE_BUILD_RPATH=$pack/lib"
  cmake --build "$gpu_build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target tenter_tests tenter_bench
}

stage_test() { "$gpu_build/tests/tenter_tests" --gtest_filter="$on_gpu" --gtest_brief=1; }

stage_sanitize() {
  local tool small='Cuda/Kernels.KnownCells*/Gpu:Cuda/Kernels.Lengths*/Gpu:Cuda/Kernels.TensorCore*/Gpu'
  for tool in memcheck racecheck synccheck; do
    # LibTorch's cache would hide an overrun into a neighbouring tensor.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
      "$gpu_build/tests/tenter_tests" --gtest_filter="$small" --gtest_brief=1
  done
}

stage_bench() (
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
  cd "$gpu_build" && bench/tenter_bench --benchmark_filter=^gpu/
)

(($#)) || set -- build test sanitize bench
for stage; do
  if ! declare -F "stage_$stage" >/dev/null; then
    echo "run: expected the stages pack, build, test, sanitize or bench, but got \"$stage\"." >&2
    exit 2
  fi
done
for stage; do
  if [[ $stage =~ sanitize|bench ]] && ! nvidia-smi --list-gpus &>/dev/null; then
    echo "run: skipping $stage, because this machine has no GPU"
  else
    "stage_$stage"
  fi
done
