target_sources(tenter_tests PRIVATE
  captures_test.cpp cells_test.cpp changes_test.cpp denormals_test.cpp drop_in_test.cpp errors_test.cpp
  fallback_test.cpp gradients_test.cpp lengths_test.cpp loops_test.cpp math_test.cpp memory_test.cpp
  operations_test.cpp passes_test.cpp precision_test.cpp random_cells_test.cpp ready_made_test.cpp
  sequences_test.cpp short_calls_test.cpp stream_test.cpp traced_hooks_test.cpp traced_streams_test.cpp
  trust_test.cpp
  delay_lines_test.cpp sixteen_bits_test.cpp streams_page_test.cpp)

include_pages(tenter_tests streams)
