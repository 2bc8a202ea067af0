target_sources(tenter_tests PRIVATE call_test.cpp)
