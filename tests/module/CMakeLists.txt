target_sources(tenter_tests PRIVATE stock_test.cpp with_cells_test.cpp)
