# Sourced by ./run, which sets $root. Installs the dependencies into .deps/ if they are not there,
# and puts them on PATH and CMAKE_PREFIX_PATH. TENTER_SETUP=conda or =system picks the route.

deps=$root/.deps
conda_tool=$(type -P micromamba mamba conda | head -n 1 || true)
if [[ -z ${TENTER_SETUP:-} ]]; then
  TENTER_SETUP=system
  [[ -d $deps/conda || (-n $conda_tool && ! -d $deps/venv) ]] && TENTER_SETUP=conda
fi

fail() {
  printf 'run: %s\n' "$@" >&2
  exit 1
}

use_conda() {
  local prefix=$deps/conda
  if ! cmp -s "$root/environment.yml" "$prefix/environment.yml"; then
    [[ -n $conda_tool ]] || fail "expected micromamba, mamba or conda on PATH, but found none."
    echo "run: installing the dependencies (3 GB) into $prefix" >&2
    rm -rf "$prefix" "$root/build"
    "$conda_tool" env create --yes --quiet --prefix "$prefix" --file "$root/environment.yml" >&2
    cp "$root/environment.yml" "$prefix/"
  fi
  export PATH=$prefix/bin:$PATH CXX=$prefix/bin/g++
  export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

use_system() {
  local venv=$deps/venv missing=() need assembler=
  [[ $(uname -m) == x86_64 ]] && assembler=xbyak/xbyak.h:libxbyak-dev
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    missing+=(python3-dev)
  if type -P "${CXX:-g++}" >/dev/null; then
    for need in absl/base/config.h:libabsl-dev hwy/highway.h:libhwy-dev gtest/gtest.h:libgtest-dev \
      zip.h:libzip-dev zlib.h:zlib1g-dev nlohmann/json_fwd.hpp:nlohmann-json3-dev \
      gmock/gmock.h:libgmock-dev benchmark/benchmark.h:libbenchmark-dev $assembler; do
      "${CXX:-g++}" -x c++ -std=c++20 -E -include "${need%:*}" /dev/null &>/dev/null || missing+=("${need#*:}")
    done
  else
    missing+=(g++)
  fi
  ((${#missing[@]} == 0)) || fail "these system packages (Debian's names) are missing: ${missing[*]}" \
    "Install them, or put micromamba, mamba or conda on PATH, which needs no root."

  if ! cmp -s "$root/cmake/requirements.txt" "$venv/requirements.txt"; then
    echo "run: installing the PyTorch wheel and the build tools into $venv" >&2
    rm -rf "$root/build"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$root/cmake/requirements.txt" >&2
    install -D -t "$venv/share/cmake/Torch" "$root/cmake/wheel/TorchConfig.cmake" \
      "$venv"/lib/python*/site-packages/torch/share/cmake/Torch/TorchConfigVersion.cmake
    cp "$root/cmake/requirements.txt" "$venv/"
  fi
  export PATH=$venv/bin:$PATH CXX=${CXX:-g++}
  export CMAKE_PREFIX_PATH=$venv${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

# Puts the packages of a requirements file on PYTHONPATH. They lie beside the route's own, since
# a change to those means installing all of them again.
use_python_packages() {
  local folder=$deps/python-$1-$TENTER_SETUP
  if ! cmp -s "$2" "$folder/requirements.txt"; then
    rm -rf "$folder"
    python3 -m pip install --quiet --no-deps --target "$folder" --requirement "$2" >&2
    cp "$2" "$folder/requirements.txt"
  fi
  export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
}

case $TENTER_SETUP in
  conda) use_conda ;;
  system) use_system ;;
  *) fail "expected TENTER_SETUP to be conda or system, but got \"$TENTER_SETUP\"." ;;
esac

if type -P ccache >/dev/null; then
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  # Outside depend mode, ccache ignores comments, and so returns the precompiled form of a header's
  # older text, which `#pragma once` takes for another file. The namespace keeps such entries out.
  export CCACHE_DEPEND=1 CCACHE_NAMESPACE=tenter
fi
