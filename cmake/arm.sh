# Sourced by ./run, which sets $root and $deps and defines fail(). Builds the tests of the kernels
# for aarch64, and runs them in an emulator.

libraries=$deps/arm
folder=$root/build/arm

missing=()
for need in aarch64-linux-gnu-g++:g++-aarch64-linux-gnu qemu-aarch64:qemu-user apt-get:apt; do
  type -P "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
((${#missing[@]} == 0)) || fail "these system packages (Debian's names) are missing: ${missing[*]}"

# With package lists of its own, so it needs no root and leaves the system's apt as it is.
unpack_libraries() (
  local packages=(libabsl-dev libhwy-dev libgtest-dev) apt=$libraries/apt package shared
  local options=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Status=/dev/null
                 -o "Dir::State::Lists=$apt" -o "Dir::Cache=$apt" -o "APT::Sandbox::User=$(id -un)" -qq)
  echo "run: unpacking ${packages[*]} for arm64 into $libraries" >&2
  rm -rf "$libraries" "$folder"
  mkdir -p "$apt/partial"
  cd "$apt"
  apt-get "${options[@]}" update || fail "expected apt's sources to have packages for arm64."
  # The names of the shared libraries change with their versions.
  mapfile -t shared < <(apt-cache "${options[@]}" depends "${packages[@]}" |
    grep -oP 'Depends: \Klib(absl|hwy)\d\S*')
  for package in "${packages[@]}" "${shared[@]}"; do
    apt-get "${options[@]}" download "$package" || fail "expected apt to have $package for arm64."
    dpkg-deb --extract "$package"_*.deb "$libraries"
  done
  cd "$libraries" && rm -r "$apt"
  touch complete
)

[[ -f $libraries/complete ]] || unpack_libraries >&2
{
  cmake -S "$root/cmake/arm" -B "$folder" -G Ninja --toolchain "$root/cmake/arm/toolchain.cmake" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_FIND_ROOT_PATH="$libraries"
  cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
} >&2
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$libraries/usr/lib/aarch64-linux-gnu" \
  "$folder/kernels/tenter_kernel_tests" "$@"
