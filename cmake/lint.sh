# Sourced by ./run, which sets $root. Lints the given files, or all.

files() { git ls-files -z --cached --others --exclude-standard -- "${@:2}" | { grep -zE "\.($1)$" || true; }; }

cd "$root"
files 'h|cpp' "$@" | xargs -0 -r clang-format --dry-run --Werror
files 'pyi?' "$@" | xargs -0 -r ruff check --quiet
files 'pyi?' "$@" | xargs -0 -r ruff format --check --quiet
# The benchmark apart, since it has a __main__.py too.
files py "$@" ':!tests' ':!python/tests' ':!python/bench' | xargs -0 -r mypy --strict --cache-dir build/mypy
files py "$@" | { grep -z '^python/bench/' || true; } | xargs -0 -r mypy --strict --cache-dir build/mypy
python3 cmake/includes.py

# Parsing LibTorch takes most of clang-tidy's time, so it gets precompiled headers where the
# environment has the clang to make them.
if [[ $TENTER_SETUP == conda ]]; then
  cmake --preset lint '-DCMAKE_CXX_COMPILER=clang-22;--driver-mode=g++' >/dev/null
  ninja -C build/lint -t targets all | grep -o '^[^:]*\.pch' | xargs ninja -C build/lint --quiet
else
  cmake --preset lint -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON >/dev/null
fi
# Only what this configuration compiles: the benchmark's peers, for one, are optional. A file of a
# unity build is checked with its unit.
files cpp "$@" | while IFS= read -r -d '' file; do
  if grep -qF "/$file\"" build/lint/compile_commands.json; then
    echo "$file"
  else
    grep -oP '"file": "\K.*/Unity/[^"]*' build/lint/compile_commands.json |
      xargs -d '\n' grep -lF "/$file\"" || echo "not built here: $file" >&2
  fi
done | sort -u | xargs -d '\n' -r -n 1 -P "$(nproc)" clang-tidy --quiet -p build/lint
