if(NOT IG_DEVICE STREQUAL cuda)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS C)

add_executable(isograd-bench attention.c blocks.c check.c device.c kernels.cu main.c options.c
                             patterns.c plan.c report.c rows.c sequences.c sets.c timing.c)
target_link_libraries(isograd-bench PRIVATE isograd_support OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
target_compile_definitions(isograd-bench PRIVATE _GNU_SOURCE)
ig_list_variants(isograd-bench)
# With RUNPATH, unlike RPATH, LD_LIBRARY_PATH can choose another build of the library.
target_link_options(isograd-bench PRIVATE LINKER:--enable-new-dtags)
set_target_properties(isograd-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
