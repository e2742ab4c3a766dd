enable_language(ASM)
find_package(OpenMP REQUIRED COMPONENTS C)
# The generic names come first, so that the system chooses the implementation when the program runs.
find_library(IG_CBLAS_LIBRARY NAMES cblas blas openblas REQUIRED)
find_path(IG_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)
# Static if it can be, so that the program needs no Jansson where it runs.
find_library(IG_JANSSON_LIBRARY NAMES libjansson.a jansson REQUIRED)
find_path(IG_JANSSON_INCLUDE_DIR jansson.h REQUIRED)

add_library(isograd_trainer STATIC
  built_in_text.S checkpoint.c documents.c lock.c message.c metadata.c model.c ops_cpu.c
  ops_cpu_f64.c passes.c place.c replacement.c safetensors.c sample.c text.c)
set_source_files_properties(built_in_text.S PROPERTIES
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/text
  OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/text/opticks.txt)
target_include_directories(isograd_trainer SYSTEM
  PUBLIC ${IG_JANSSON_INCLUDE_DIR}
  PRIVATE ${IG_CBLAS_INCLUDE_DIR})
target_link_libraries(isograd_trainer
  PUBLIC isograd isograd_support m ${IG_JANSSON_LIBRARY}
  PRIVATE OpenMP::OpenMP_C ${IG_CBLAS_LIBRARY})

if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_trainer PRIVATE kernels.cu ops_cuda.c products_cuda.c)
  target_link_libraries(isograd_trainer PRIVATE CUDA::cublas CUDA::cublasLt CUDA::cudart_static)
else()
  target_sources(isograd_trainer PRIVATE ops_no_cuda.c)
endif()

add_library(isograd_train_main OBJECT flags.c loop.c main.c options.c run.c stop.c)
target_link_libraries(isograd_train_main PUBLIC isograd_trainer)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_executable(isograd-train team_of_one.c)
target_link_libraries(isograd-train PRIVATE isograd_train_main)

if(TARGET isograd_comm)
  add_executable(isograd-train-mpi team_mpi.c)
  target_link_libraries(isograd-train-mpi PRIVATE isograd_train_main isograd_comm)
endif()
