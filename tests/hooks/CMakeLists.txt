target_sources(tenter_tests PRIVATE clone_test.cpp hooks_test.cpp)
