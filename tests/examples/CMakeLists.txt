# The examples of hooks, compilers and checkpoints.
if(NOT TENTER_BUILD_EXAMPLES)
  return()
endif()

add_dependencies(tenter_all_tests aot_inductor grad_cam)

add_test(NAME Examples.GradCamLooksAtTheShape COMMAND grad_cam cam.ppm)
set_tests_properties(Examples.GradCamLooksAtTheShape PROPERTIES
  PASS_REGULAR_EXPRESSION "(9[5-9]|100) are told right.* at the shape in (9[0-9]|100)\\.")

add_test(NAME Examples.AotInductorExports
         COMMAND ${TENTER_PYTHON} ${PROJECT_SOURCE_DIR}/examples/aot_inductor/export.py aot_package)
add_test(NAME Examples.AotInductorGivesWayToAHook COMMAND aot_inductor aot_package)
set_tests_properties(Examples.AotInductorExports PROPERTIES
  FIXTURES_SETUP aot_package
  ENVIRONMENT TORCHINDUCTOR_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/inductor_cache)
set_tests_properties(Examples.AotInductorGivesWayToAHook PROPERTIES
  FIXTURES_REQUIRED aot_package
  PASS_REGULAR_EXPRESSION
    "no hook: compiled, same result\na hook inside: original, other result\nhook removed: compiled, same result")

if(TARGET speech)
  add_dependencies(tenter_all_tests speech)
  target_sources(tenter_tests PRIVATE speech_test.cpp)
  target_link_libraries(tenter_tests PRIVATE silero_vad)
endif()
