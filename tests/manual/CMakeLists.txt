# A binary of its own, because the manual's names are global. python/tests/test_manual.py sees to it
# that every function of every page is called.
add_executable(tenter_manual_tests pages_test.cpp)
target_link_libraries(tenter_manual_tests PRIVATE tenter_test_settings)
target_precompile_headers(tenter_manual_tests REUSE_FROM tenter_device_tests)
target_compile_definitions(tenter_manual_tests PRIVATE TENTER_DOCS="${PROJECT_SOURCE_DIR}/docs")
include_pages(tenter_manual_tests cell-hooks cells fusion guards hooks layers modules saving transformers tutorial)
add_test(NAME Manual.CodeRuns COMMAND tenter_manual_tests)
