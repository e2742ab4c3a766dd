if(NOT TARGET isograd_trainer)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS C)

ig_add_suite(train test_checkpoint.c test_command.c test_documents.c test_model.c test_ops.c
                   test_place.c test_sample.c)
target_link_libraries(test_train PRIVATE isograd_trainer test_script OpenMP::OpenMP_C)
add_dependencies(test_train isograd-train)
file(COPY version_1.safetensors DESTINATION ${PROJECT_BINARY_DIR}/tests)

if(TARGET isograd-train-mpi)
  ig_add_suite(train_ranks test_ranks.c)
  target_link_libraries(test_train_ranks PRIVATE isograd_trainer test_script)
  add_dependencies(test_train_ranks isograd-train isograd-train-mpi)
  target_compile_definitions(test_train_ranks PRIVATE
    $<TARGET_PROPERTY:isograd_comm,INTERFACE_COMPILE_DEFINITIONS>)
endif()
