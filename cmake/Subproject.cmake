# Keeps a parent project's settings from changing isograd. All of this holds in this folder alone.

# A parent's core/tensor.h would otherwise hide ours.
set_directory_properties(PROPERTIES INCLUDE_DIRECTORIES "" COMPILE_OPTIONS "")
# Fast math reorders sums, and takes infinities, such as an empty row's LSE, for impossible.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fno-fast-math>)
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
foreach(flags IN ITEMS CMAKE_CUDA_FLAGS CMAKE_CUDA_FLAGS_${build_type})
  if(${flags} MATCHES use_fast_math)
    string(REGEX REPLACE "--?use_fast_math" "" ${flags} "${${flags}}")
  endif()
endforeach()
# The static library needs finished machine code.
set(CMAKE_CUDA_SEPARABLE_COMPILATION OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
