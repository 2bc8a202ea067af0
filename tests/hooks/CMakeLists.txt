target_sources(tenter_tests PRIVATE hooks_test.cpp)
