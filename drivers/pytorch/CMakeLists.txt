# What pip builds: the shared library, with kernels if there is a CUDA Toolkit, and its binding.
cmake_minimum_required(VERSION 3.25)
project(isograd_pytorch LANGUAGES C CXX)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
else()
  set(IG_DEVICE none CACHE STRING "")
  find_path(IG_CUDA_INCLUDE_DIRS curand_philox4x32_x.h PATH_SUFFIXES nvidia/cu13/include REQUIRED)
endif()

# EXCLUDE_FROM_ALL keeps the library's own install rules out of the wheel.
add_subdirectory(../.. library EXCLUDE_FROM_ALL)
install(PROGRAMS $<TARGET_FILE:isograd> DESTINATION isograd RENAME libisograd.so)
add_subdirectory(binding)
