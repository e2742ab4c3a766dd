# The sanitizers' runtime must be the first library of a process, so nothing can be preloaded.
if(IG_DEVICE STREQUAL none OR IG_FUZZ)
  return()
endif()

add_library(altered_library MODULE altered_library.c)
set_target_properties(altered_library PROPERTIES OUTPUT_NAME isograd C_VISIBILITY_PRESET default)
target_link_libraries(altered_library PRIVATE isograd ${CMAKE_DL_LIBS})

ig_add_suite(bits bits.c)
target_link_libraries(test_bits PRIVATE test_script)
target_compile_definitions(test_bits PRIVATE IGT_ROOT="${PROJECT_SOURCE_DIR}")
add_dependencies(test_bits altered_library replay_attention replay_canvas replay_merge replay_rows)
