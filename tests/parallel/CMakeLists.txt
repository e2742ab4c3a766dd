if(NOT TARGET isograd-parallel)
  return()
endif()

add_executable(random_trials random_trials.c)
set_target_properties(random_trials PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(random_trials PRIVATE isograd_parallel_trial)

add_executable(refused_shard refused_shard.c)
set_target_properties(refused_shard PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(refused_shard PRIVATE isograd_parallel_trial)

ig_add_suite(parallel parallel.c)
target_link_libraries(test_parallel PRIVATE isograd_parallel_trial test_script)
add_dependencies(test_parallel isograd-parallel random_trials refused_shard)
