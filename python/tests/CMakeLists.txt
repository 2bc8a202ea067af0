add_dependencies(tenter_all_tests tenter_python)

# Each process takes seconds to import torch, so the quick files share one.
set(pytest ${Python_EXECUTABLE} -m pytest -p no:cacheprovider)
set(slow test_distributed.py test_robustness.py test_install.py)
list(TRANSFORM slow PREPEND --ignore= OUTPUT_VARIABLE without_slow)
set(here WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME Python.Package COMMAND ${pytest} ${without_slow} . ${here})
add_test(NAME Python.Robustness COMMAND ${pytest} test_robustness.py ${here})
add_test(NAME Python.Distributed COMMAND ${pytest} test_distributed.py ${here})
set_tests_properties(Python.Package Python.Robustness Python.Distributed PROPERTIES
  ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python)
# Its conftest would import tenter, which these tests are to install.
add_test(NAME Package.Python CONFIGURATIONS thorough COMMAND ${pytest} --noconftest test_install.py ${here})
