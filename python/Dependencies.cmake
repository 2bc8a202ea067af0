# What a build by pip needs.
list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
find_package(absl QUIET)
find_package(hwy 1.0 QUIET)
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT absl_FOUND)
  list(APPEND missing "abseil (Debian's libabsl-dev, conda's libabseil)")
endif()
if(NOT hwy_FOUND)
  list(APPEND missing "Highway (Debian's libhwy-dev, conda's libhwy)")
endif()
find_path(TENTER_XBYAK_INCLUDE_DIR xbyak/xbyak.h)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT TENTER_XBYAK_INCLUDE_DIR)
  list(APPEND missing "Xbyak (Debian's libxbyak-dev, conda's xbyak)")
endif()
if(NOT Python_Development.Module_FOUND)
  list(APPEND missing "Python's headers (Debian's python3-dev)")
endif()
if(missing)
  list(JOIN missing "\n  " missing)
  message(FATAL_ERROR "tenter needs these system libraries. Install them, and try again:\n  ${missing}")
endif()

# LibTorch as the interpreter imports it, from a wheel or from conda. A wheel's own configuration
# needs nvcc, which tenter does not.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.__path__[0], torch.__version__, sep=';', end='')"
  OUTPUT_VARIABLE found RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "tenter is built against the torch that it will run with, but the build cannot "
                      "import one. Install torch first, and give pip --no-build-isolation.")
endif()
list(POP_FRONT found package Torch_VERSION)
if(Torch_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "tenter expects torch 2.10 or later, but found ${Torch_VERSION}.")
endif()

# conda's package only has links to the libraries, and the headers lie beside those.
file(REAL_PATH ${package}/lib/libc10.so c10)
cmake_path(GET c10 PARENT_PATH libraries)
cmake_path(GET libraries PARENT_PATH TORCH_INSTALL_PREFIX)
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE
  ${TORCH_INSTALL_PREFIX}/include ${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include)
target_link_libraries(torch INTERFACE ${libraries}/libtorch_cpu.so ${c10})
