# A project that uses an installed isograd. scripts/check_install.sh puts the sources beside it.
cmake_minimum_required(VERSION 3.20)
project(package_user LANGUAGES C)

find_package(isograd 99 QUIET)
if(isograd_FOUND)
  message(FATAL_ERROR "isograd ${isograd_VERSION} passes for version 99")
endif()
find_package(isograd 0.1 REQUIRED)

function(add_program name source)
  add_executable(${name} ../${source})
  target_link_libraries(${name} PRIVATE ${ARGN} m)
endfunction()

add_compile_definitions(PACKAGE_VERSION="${isograd_VERSION}")
add_program(consumer-shared consumer.c isograd::isograd)
add_program(consumer-static consumer.c isograd::isograd_static)
if(NOT WITH_CUDA)
  add_program(attention-shared attention.c isograd::isograd)
  add_program(embedding-static embedding.c isograd::isograd_static)
  return()
endif()

# Each library beside each kind of CUDA runtime.
enable_language(CXX)
find_package(CUDAToolkit REQUIRED)
add_program(attention-shared attention.c isograd::isograd CUDA::cudart)
add_program(embedding-static embedding.c isograd::isograd_static CUDA::cudart)
add_program(graph-shared attention_graph.cpp isograd::isograd CUDA::cudart_static)
add_program(graph-static attention_graph.cpp isograd::isograd_static CUDA::cudart_static)
set_property(TARGET attention-shared embedding-static PROPERTY COMPILE_DEFINITIONS IG_EXAMPLE_CUDA)
