target_sources(tenter_tests PRIVATE
  functions_test.cpp machine_code_test.cpp scan_test.cpp segments_test.cpp
  models_test.cpp operations_test.cpp overload_case.cpp overloads_test.cpp random_scans_test.cpp)
