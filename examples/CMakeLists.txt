add_executable(char_model char_model/main.cpp char_model/picture.cpp char_model/text.cpp)
target_link_libraries(char_model PRIVATE tenter tenter_options)

find_package(ZLIB)
if(ZLIB_FOUND)
  add_executable(pixels pixels/main.cpp pixels/idx.cpp)
  target_link_libraries(pixels PRIVATE tenter tenter_options ZLIB::ZLIB)
endif()

foreach(name aot_inductor grad_cam)
  add_executable(${name} ${name}/main.cpp)
  target_link_libraries(${name} PRIVATE tenter tenter_options)
endforeach()

add_subdirectory(speech)
