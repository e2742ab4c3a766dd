# The f64 ground truth.
find_package(OpenMP REQUIRED COMPONENTS C)

target_sources(isograd_objects PRIVATE backward.c band.c dropout_mask.c elements.c forward.c
                                       gather.c gather_dot.c merge.c pages.c scatter_add.c scores.c
                                       sequences.c slots.c)
target_include_directories(isograd_objects SYSTEM PUBLIC ${IG_CUDA_INCLUDE_DIRS})
target_link_libraries(isograd_objects PUBLIC OpenMP::OpenMP_C m)
