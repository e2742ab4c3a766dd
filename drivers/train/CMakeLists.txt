enable_language(ASM)
find_package(OpenMP REQUIRED COMPONENTS C)
# The generic names come first, so that the system chooses the implementation when the program runs.
find_library(IG_CBLAS_LIBRARY NAMES cblas blas openblas REQUIRED)
find_path(IG_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)

add_library(isograd_trainer STATIC
  built_in_text.S documents.c message.c model.c ops_cpu.c ops_cpu_f64.c passes.c sample.c text.c)
set_source_files_properties(built_in_text.S PROPERTIES
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/text
  OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/text/opticks.txt)
target_include_directories(isograd_trainer SYSTEM PRIVATE ${IG_CBLAS_INCLUDE_DIR})
# Of the harness it uses the seeded random numbers and the element conversions.
target_link_libraries(isograd_trainer
  PUBLIC isograd isograd_harness m
  PRIVATE OpenMP::OpenMP_C ${IG_CBLAS_LIBRARY})

if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_trainer PRIVATE kernels.cu ops_cuda.c)
  target_link_libraries(isograd_trainer PRIVATE CUDA::cublas CUDA::cudart_static)
else()
  target_sources(isograd_trainer PRIVATE ops_no_cuda.c)
endif()

add_executable(isograd-train main.c options.c)
set_target_properties(isograd-train PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(isograd-train PRIVATE isograd_trainer)
