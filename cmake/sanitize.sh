# Sourced by ./run, which sets $root and $task and defines build().

# Everything below cells/. `quick` has only the random and threaded tests, and fewer rounds of them.
task_sanitize() {
  local programs=(tenter_address_quick tenter_thread_quick) program
  if [[ $* != quick ]]; then
    programs+=(tenter_address_rest)
    export TENTER_TEST_EFFORT=${TENTER_TEST_EFFORT:-10}
  fi
  build "${programs[@]}"
  export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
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
