# Builds the target that has misuse.cc, in BUILD, and reads the errors.
execute_process(COMMAND ${CMAKE_COMMAND} --build ${BUILD} --target tenter_misuse
                OUTPUT_VARIABLE output ERROR_VARIABLE output)

set(expected "final" "would skip its hooks. Rename it to compute"
             "RefuseHiddenForward<InAHolderImpl>" "RefuseHiddenForward<InAContainer>"
             "RefuseHiddenForward<AsAChild>")
if(COMPILER_ID STREQUAL "GNU")
  list(APPEND expected "Yours would skip the hooks" "OnItsOwn::forward")
endif()
foreach(words IN LISTS expected)
  if(NOT output MATCHES "${words}")
    message(FATAL_ERROR "The compiler did not say \"${words}\":\n${output}")
  endif()
endforeach()
