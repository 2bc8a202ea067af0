# A user's project. The test Package.BuildsAConsumer builds it against an installed tenter.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tenter REQUIRED)
add_executable(consumer ${README_CODE})
target_link_libraries(consumer PRIVATE tenter::tenter)
