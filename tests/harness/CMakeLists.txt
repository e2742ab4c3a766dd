if(IG_DEVICE STREQUAL none)
  return()
endif()

ig_add_suite(harness fences.c)
target_link_libraries(test_harness PRIVATE isograd_fuzzing)
if(IG_FUZZ AND IG_DEVICE STREQUAL sim)
  target_compile_definitions(test_harness PRIVATE IGT_ADDRESS_SANITIZER)
endif()
