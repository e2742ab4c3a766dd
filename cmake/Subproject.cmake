# Keeps a parent project's settings from changing isograd. All of this holds in this folder alone.

# A parent's core/base/tensor.h would otherwise hide ours.
set_directory_properties(PROPERTIES INCLUDE_DIRECTORIES "" COMPILE_OPTIONS "")
# The static library needs finished machine code.
set(CMAKE_CUDA_SEPARABLE_COMPILATION OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
