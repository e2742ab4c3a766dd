# ig_add_kernels(FILES...) and ig_add_hopper_kernels(FILES...) add .cu files to the library.
if(IG_DEVICE STREQUAL none)
  return()
endif()

set(IG_KERNEL_TARGETS isograd_kernels isograd_hopper_kernels)
foreach(target IN LISTS IG_KERNEL_TARGETS)
  add_library(${target} OBJECT)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  # Without contraction, two instantiations of one formula round alike.
  target_compile_options(${target} PRIVATE --fmad=false)
  if(IG_WARNINGS_ARE_ERRORS)
    target_compile_options(${target} PRIVATE -Xptxas=-warn-spills,-warn-lmem-usage,-Werror)
  endif()
endforeach()

# CMake 3.25 cannot name sm_90a.
set_target_properties(isograd_hopper_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(isograd_hopper_kernels PRIVATE -gencode=arch=compute_90a,code=sm_90a)
target_compile_definitions(isograd_hopper_kernels PRIVATE IG_HOPPER_ONLY)

function(ig_add_kernels)
  target_sources(isograd_kernels PRIVATE ${ARGN})
endfunction()

function(ig_add_hopper_kernels)
  target_sources(isograd_hopper_kernels PRIVATE ${ARGN})
endfunction()
