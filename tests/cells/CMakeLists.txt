target_sources(tenter_tests PRIVATE
  cells_test.cpp errors_test.cpp fallback_test.cpp gradients_test.cpp math_test.cpp
  operations_test.cpp plan_test.cpp random_cells_test.cpp sequences_test.cpp)
