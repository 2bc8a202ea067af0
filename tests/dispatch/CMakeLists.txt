target_sources(tenter_tests PRIVATE arguments_test.cpp backward_test.cpp call_test.cpp cuda_graphs_test.cpp guard_test.cpp
  members_test.cpp stale_test.cpp)
