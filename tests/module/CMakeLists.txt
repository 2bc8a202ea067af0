target_sources(tenter_tests PRIVATE stock_test.cpp)
