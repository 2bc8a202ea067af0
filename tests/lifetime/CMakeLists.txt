set(quick_tests model_based_test.cpp threads_test.cpp)
target_sources(tenter_tests PRIVATE ${quick_tests})

# For ./run sanitize: everything below cells/ again, as one unoptimized translation unit.
foreach(sanitizer address thread)
  set(library tenter_${sanitizer}_library)
  add_library(${library} OBJECT EXCLUDE_FROM_ALL)
  foreach(part tenter_hooks tenter_dispatch tenter_module tenter_io)
    get_target_property(folder ${part} SOURCE_DIR)
    get_target_property(sources ${part} SOURCES)
    list(TRANSFORM sources PREPEND ${folder}/)
    target_sources(${library} PRIVATE ${sources})
  endforeach()
  target_link_libraries(${library}
    PRIVATE tenter_format_sources absl::str_format
    PUBLIC tenter_module_headers tenter_options absl::flat_hash_map absl::flat_hash_set
           GTest::gmock GTest::gtest_main)
  target_compile_options(${library} PUBLIC -fsanitize=${sanitizer} -O0 -g1 -UNDEBUG -w
    # Abseil's containers must not know, or they take another layout than in its library.
    "$<$<CXX_COMPILER_ID:GNU>:-U__SANITIZE_ADDRESS__;-U__has_feature>" -DNDEBUG_SANITIZER)
  target_link_options(${library} PUBLIC -fsanitize=${sanitizer})

  add_executable(tenter_${sanitizer}_quick EXCLUDE_FROM_ALL ${quick_tests})
  target_link_libraries(tenter_${sanitizer}_quick PRIVATE ${library})
  set_target_properties(${library} tenter_${sanitizer}_quick
    PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# The other tests of those folders start few threads, so only AddressSanitizer gets them.
add_executable(tenter_address_rest EXCLUDE_FROM_ALL
  ../dispatch/backward_test.cpp ../dispatch/call_test.cpp ../dispatch/guard_test.cpp
  ../hooks/hooks_test.cpp ../module/own_files_test.cpp ../module/python_files_test.cpp
  ../module/archives_test.cpp ../module/workers_test.cpp ../dispatch/members_test.cpp
  ../module/state_dict_test.cpp ../module/stock_test.cpp ../module/tools_test.cpp
  ../dispatch/stale_test.cpp ../hooks/clone_test.cpp ../module/runs_test.cpp
  ../dispatch/arguments_test.cpp ../module/hook_tensors_test.cpp ../module/tied_test.cpp
  ../module/transformer_test.cpp ../support/allocations.cpp)
target_link_libraries(tenter_address_rest PRIVATE tenter_address_library tenter_test_files)
add_dependencies(tenter_address_rest tenter_python_files)
set_target_properties(tenter_address_rest
  PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)

include(Cells.cmake)
