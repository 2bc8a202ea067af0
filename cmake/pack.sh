# Sourced by ./run, which sets $root. Copies the dependencies other than LibTorch from the conda
# environment into .pack/, with the C++ library that they need.

pack=$root/.pack
TENTER_SETUP=conda
source "$root/cmake/environment.sh"
rm -rf "$pack" && mkdir "$pack" && cd "$root/.deps/conda"
cp -a --parents include/{absl,benchmark,gmock,gtest,hwy,nlohmann,xbyak} include/{zlib,zconf,zip,zipconf}.h \
  lib/cmake/{absl,benchmark,GTest,hwy} share/cmake/nlohmann_json \
  lib/lib{absl_*,benchmark*,gmock*,gtest*,hwy*,z,stdc++}.so* lib/libgcc_s.so.1 \
  lib/lib{zip,bz2,crypto}.so* "$pack"
strip --strip-debug "$pack"/lib/lib{stdc++.so.6,gcc_s.so.1}
python3 -m pip install --quiet --no-deps --no-compile --target "$pack/python" \
  --requirement "$root/python/requirements.txt"
du -sh "$pack"
