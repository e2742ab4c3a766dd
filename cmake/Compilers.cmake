# Languages, standards and warnings.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${IG_WARNINGS_ARE_ERRORS})
# Fast math reorders sums, and takes infinities, such as an empty row's LSE, for impossible.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fno-fast-math>)
# Contraction would let the compiler and the processor choose the roundings.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-ffp-contract=off>")
# A switch that lacks a dtype or a tier must not compile.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror=switch>)
# Zero is every field's default, so initialisers leave fields out on purpose.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Wno-missing-field-initializers>)

if(IG_DEVICE STREQUAL sim OR IG_BUILD_TESTS)
  set(CMAKE_CXX_STANDARD 17)
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
  enable_language(CXX)
endif()

if(IG_FUZZ)
  set(unsanitised ${CMAKE_CURRENT_LIST_DIR}/unsanitised.txt)
  # Tracing comparisons slows inner loops many times over, and fibers have no one stack depth.
  set(IG_FUZZ_COVERAGE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth
                       -fsanitize-coverage-ignorelist=${unsanitised})
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

# The sanitizers cannot see into a GPU, and the simulator runs the same host code under them.
if(IG_FUZZ AND NOT IG_DEVICE STREQUAL cuda)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  set(options ${sanitizers} -fsanitize-ignorelist=${unsanitised} -gline-tables-only)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${options}>")
  # A call through a pointer would need UBSan's C++ runtime, which a C program does not link.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=function>)
  add_link_options(${sanitizers})
endif()

if(IG_DEVICE STREQUAL cuda)
  if(NOT DEFINED ENV{CUDACXX})
    # The CUDA Toolkit's installer leaves nvcc off the PATH.
    find_program(CMAKE_CUDA_COMPILER nvcc PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
    if(NOT CMAKE_CUDA_COMPILER)
      message(FATAL_ERROR "isograd's GPU kernels need the CUDA Toolkit, and nvcc was not found. "
                          "Give its path in CMAKE_CUDA_COMPILER, or configure with "
                          "-DIG_DEVICE=none for the CPU reference alone.")
    endif()
  endif()
  set(IG_CUDA_ARCHITECTURES release CACHE STRING
      "GPUs of the kernels that are not Hopper's: release, native, or a list from 80 on")
  # A parent keeps its own list, which by nvcc's default is too old for the kernels.
  set(architectures ${IG_CUDA_ARCHITECTURES})
  if(PROJECT_IS_TOP_LEVEL AND DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  endif()
  if(PROJECT_IS_TOP_LEVEL)
    # CMake tries the compiler with this, and would otherwise put nvcc's default in the cache.
    set(CMAKE_CUDA_ARCHITECTURES 80)
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CXX CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)
  ig_resolve_architectures("${architectures}" ${CMAKE_CUDA_COMPILER_VERSION}
                           CMAKE_CUDA_ARCHITECTURES)
  message(STATUS "isograd's kernels are for ${CMAKE_CUDA_ARCHITECTURES}, and 90a for Hopper's own")
  string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
  foreach(flags IN ITEMS CMAKE_CUDA_FLAGS CMAKE_CUDA_FLAGS_${build_type})
    string(REGEX REPLACE "--?use_fast_math" "" ${flags} "${${flags}}")
  endforeach()
  if(IG_FUZZ)
    # Kernels are compiled as in any GPU build, but only clang can link libFuzzer.
    set(CMAKE_CUDA_HOST_LINK_LAUNCHER ${CMAKE_CXX_COMPILER})
  endif()
  find_package(CUDAToolkit REQUIRED)
  if(IG_WARNINGS_ARE_ERRORS)
    list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER sh ${CMAKE_CURRENT_LIST_DIR}/refuse_serialised_wgmma.sh)
  endif()
endif()

set(IG_CUDA_INCLUDE_DIRS "" CACHE STRING "Where cuRAND's headers are; empty: in the CUDA Toolkit")
if(NOT IG_CUDA_INCLUDE_DIRS)
  find_package(CUDAToolkit)
  if(NOT CUDAToolkit_FOUND)
    message(FATAL_ERROR "isograd needs cuRAND's headers for dropout, even on the CPU, and found no "
                        "CUDA Toolkit. Give their folder in IG_CUDA_INCLUDE_DIRS; "
                        "${PROJECT_SOURCE_DIR}/docs/install.md says how to get them alone.")
  endif()
  set_property(CACHE IG_CUDA_INCLUDE_DIRS PROPERTY VALUE "${CUDAToolkit_INCLUDE_DIRS}")
endif()
