# Sourced by ./run, which sets $root. Builds a wheel that needs nothing but torch. It takes the
# system's compiler, since conda's would ask for a newer C library than Debian 12 has.

venv=$root/.deps/wheel
requirements=$root/python/wheel-requirements.txt
if ! cmp -s "$requirements" "$venv/requirements.txt"; then
  echo "run: installing the PyTorch wheel and the build tools (5 GB) into $venv" >&2
  "${PYTHON:-python3}" -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --requirement "$requirements" >&2
  cp "$requirements" "$venv/requirements.txt"
fi
export PATH=$venv/bin:$PATH

out=${1:-$root/build/dist}
rm -rf "$root/build/wheel/unrepaired"
pip wheel --no-build-isolation --no-deps --wheel-dir "$root/build/wheel/unrepaired" \
  --config-settings "build-dir=$root/build/wheel/cmake" "$root" >&2
# abseil and Highway go inside. OpenMP does not, because the kernels run on torch's threads.
auditwheel repair --wheel-dir "$out" --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libgomp*' \
  "$root"/build/wheel/unrepaired/*.whl >&2
ls "$out"/tenter-*.whl
