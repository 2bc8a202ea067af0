include(GNUInstallDirs)

# Settings for the project's own code. They do not reach its users.
add_library(tenter_warnings INTERFACE)
target_compile_features(tenter_warnings INTERFACE cxx_std_20)
target_compile_options(tenter_warnings INTERFACE -Wall -Wextra -Wno-missing-field-initializers
  # GCC reports these inside abseil and LibTorch.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-dangling-reference>)

# The same for tests, examples and the benchmark, which may include any header.
add_library(tenter_options INTERFACE)
target_link_libraries(tenter_options INTERFACE tenter_warnings)
target_include_directories(tenter_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/hooks/include)

# Begins a folder of the library, which may use those in BELOW. cmake/includes.py holds it to that.
function(tenter_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "BELOW")
  set(public ${CMAKE_CURRENT_SOURCE_DIR}/include)
  include_directories(${PROJECT_SOURCE_DIR})

  list(TRANSFORM arg_BELOW REPLACE ".+" "tenter_\\0_headers")
  add_library(tenter_${folder}_headers INTERFACE)
  target_include_directories(tenter_${folder}_headers INTERFACE ${public})
  target_link_libraries(tenter_${folder}_headers INTERFACE ${arg_BELOW} torch)
  target_include_directories(tenter INTERFACE $<BUILD_INTERFACE:${public}>)
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()

# Compiles SOURCES into the library.
function(tenter_part name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(${name} OBJECT ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE tenter_warnings ${arg_LINK})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/hooks/include)  # For export.h.
  # A parent project that sets no build type still gets fast kernels.
  target_compile_options(${name} PRIVATE -fno-semantic-interposition $<$<CONFIG:>:-O3>)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_libraries(tenter PRIVATE $<BUILD_INTERFACE:${name}>)
endfunction()

# Compiles each folder of a target's sources as one file. Even with a precompiled header, every file
# costs ten seconds for the templates that LibTorch's headers leave to instantiate.
function(tenter_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
