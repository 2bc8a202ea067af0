# A user's project, which check.cmake copies out of the checkout and builds.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(TENTER_URL)
  include(FetchContent)
  FetchContent_Declare(tenter GIT_REPOSITORY ${TENTER_URL} GIT_TAG ${TENTER_COMMIT})
  FetchContent_MakeAvailable(tenter)
else()
  find_package(tenter REQUIRED)
endif()
link_libraries(tenter::tenter)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_executable(readme readme.cpp)

add_library(plugin MODULE plugin.cpp)
add_executable(host host.cpp)
target_link_libraries(host PRIVATE ${CMAKE_DL_LIBS})
