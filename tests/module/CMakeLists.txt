target_sources(tenter_tests PRIVATE
  archives_test.cpp crossing_test.cpp own_files_test.cpp python_files_test.cpp reload_test.cpp
  runs_test.cpp state_dict_test.cpp stock_test.cpp tools_test.cpp with_cells_test.cpp
  workers_test.cpp hook_tensors_test.cpp tied_test.cpp transformer_test.cpp)

find_program(TENTER_PYTHON python3 REQUIRED DOC "A Python with torch, numpy and safetensors")
set(python_files ${CMAKE_CURRENT_BINARY_DIR}/python_files)
add_custom_command(OUTPUT ${python_files}/fits.cuda.old.pt
  COMMAND ${TENTER_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/write_checkpoints.py ${python_files}
  DEPENDS write_checkpoints.py VERBATIM)
add_custom_target(tenter_python_files DEPENDS ${python_files}/fits.cuda.old.pt)
add_dependencies(tenter_all_tests tenter_python_files)

add_library(tenter_test_files INTERFACE)
target_compile_definitions(tenter_test_files INTERFACE
  TENTER_PYTHON_FILES="${python_files}" TENTER_SAMPLE_FILES="${CMAKE_CURRENT_SOURCE_DIR}")
find_package(ZLIB REQUIRED)
target_link_libraries(tenter_tests PRIVATE tenter_test_files ZLIB::ZLIB)

add_test(NAME OwnFiles.OpenInPython
         COMMAND ${TENTER_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/open_in_python.py)

# Compiled by their tests, and never linked.
foreach(name misuse every_layer)
  add_library(tenter_${name} OBJECT EXCLUDE_FROM_ALL compile_errors/${name}.cc)
  target_link_libraries(tenter_${name} PRIVATE tenter_module_headers tenter_options)
  target_compile_options(tenter_${name} PRIVATE -fsyntax-only)
  set_target_properties(tenter_${name} PROPERTIES CXX_COMPILER_LAUNCHER "")
endforeach()
add_test(NAME Compiler.RefusesAHiddenForwardInPlainWords COMMAND ${CMAKE_COMMAND}
  -DBUILD=${PROJECT_BINARY_DIR} -DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/compile_errors/check.cmake)
add_test(NAME Compiler.AcceptsEveryStockLayer
         COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target tenter_every_layer)
set_tests_properties(Compiler.RefusesAHiddenForwardInPlainWords Compiler.AcceptsEveryStockLayer
                     PROPERTIES RESOURCE_LOCK build_tree)
