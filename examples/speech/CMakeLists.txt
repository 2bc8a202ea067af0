find_path(SNDFILE_INCLUDE_DIR sndfile.hh)
find_library(SNDFILE_LIBRARY sndfile)
if(NOT SNDFILE_INCLUDE_DIR OR NOT SNDFILE_LIBRARY)
  message(STATUS "Leaving out the speech example, which needs libsndfile")
  return()
endif()

add_library(silero_vad STATIC recording.cpp silero_vad.cpp)
target_include_directories(silero_vad SYSTEM PUBLIC ${SNDFILE_INCLUDE_DIR})
target_link_libraries(silero_vad PUBLIC tenter tenter_options ${SNDFILE_LIBRARY})

add_executable(speech main.cpp)
target_link_libraries(speech PRIVATE silero_vad)
