add_executable(char_model char_model/main.cpp char_model/text.cpp)
target_link_libraries(char_model PRIVATE tenter tenter_options)
