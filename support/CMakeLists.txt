# Host helpers for the drivers, the fuzzers and the tests. They see only the public header.
add_library(isograd_support STATIC element.c flags.c memory.c random.c)
target_include_directories(isograd_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(isograd_support PUBLIC isograd m)
# Nothing reads the exception flags, and for their sake GCC would leave the conversions scalar.
set_source_files_properties(element.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_support PRIVATE device_cuda.c)
  target_link_libraries(isograd_support PUBLIC CUDA::cudart_static)
else()
  target_sources(isograd_support PRIVATE device_host.c)
endif()
