add_subdirectory(harness)
if(NOT IG_DEVICE STREQUAL none)
  add_subdirectory(targets)
endif()
