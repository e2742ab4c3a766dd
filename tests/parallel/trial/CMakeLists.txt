# isograd-parallel checks drivers/parallel with the harness's judge. It needs no Criterion.
if(NOT TARGET isograd_context_parallel)
  return()
endif()

add_library(isograd_parallel_trial STATIC trial.c verdict.c)
target_link_libraries(isograd_parallel_trial PUBLIC isograd_context_parallel isograd_harness)

add_executable(isograd-parallel main.c options.c)
set_target_properties(isograd-parallel PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(isograd-parallel PRIVATE isograd_parallel_trial)
