# Sourced by ./run, which sets $root and $task and defines build().

# `quick` has only the random and threaded tests, and fewer rounds of them.
task_sanitize() {
  local programs=(tenter_{address,thread}_{quick,cells}) program
  if [[ $* != quick ]]; then
    programs+=(tenter_address_rest)
    export TENTER_TEST_EFFORT=${TENTER_TEST_EFFORT:-10} TENTER_RANDOM_CELLS=${TENTER_RANDOM_CELLS:-2000}
  else
    export TENTER_RANDOM_CELLS=${TENTER_RANDOM_CELLS:-120}
  fi
  build "${programs[@]}"
  export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
  export OMP_NUM_THREADS=1  # For LibTorch. The kernels of tenter get threads that the sanitizers can follow.
  for program in "${programs[@]}"; do
    "$root/build/release/tests/lifetime/$program" --gtest_brief=1
  done
}

# The readers of checkpoints, on the same inputs in every run.
task_fuzz() {
  local folder=$root/build/fuzz compiler=clang++
  [[ $TENTER_SETUP == conda ]] && compiler=clang++-22
  cmake -S "$root/tests/fuzz" -B "$folder" -G Ninja -DCMAKE_CXX_COMPILER=$compiler >&2
  cmake --build "$folder" >&2
  cd "$folder" && rm -rf inputs
  python3 "$root/tests/fuzz/write_seeds.py" inputs
  ./read_files -seed=1 -runs="${1:-50000}" -max_len=16384 -timeout=20 -malloc_limit_mb=256 \
    -verbosity=0 -print_final_stats=1 inputs
}

"task_$task" "$@"
