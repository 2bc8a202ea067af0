find_package(benchmark REQUIRED)

add_executable(tenter_bench calls.cpp cells.cpp main.cpp ${PROJECT_SOURCE_DIR}/tests/support/allocations.cpp)
target_link_libraries(tenter_bench PRIVATE tenter tenter_options benchmark::benchmark)
