if(NOT TARGET isograd_trainer)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS C)

ig_add_suite(train test_command.c test_documents.c test_model.c test_ops.c)
target_link_libraries(test_train PRIVATE isograd_trainer OpenMP::OpenMP_C)
add_dependencies(test_train isograd-train)
