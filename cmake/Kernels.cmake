# ig_add_kernels(FILES...) and ig_add_variants(FAMILY HEADER) add kernels to the library.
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

# Builds HEADER's IG_DEFINE_VARIANT for each of a family's rows in core/variants.h, one file a row.
function(ig_add_variants family header)
  set(table ${PROJECT_SOURCE_DIR}/core/variants.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table})
  file(READ ${table} text)
  string(REGEX MATCHALL " X\\(${family},[^)]*" rows "${text}")
  list(TRANSFORM rows REPLACE "^ X\\(" "")
  set(target isograd_kernels)
  if(family STREQUAL sm90)
    set(target isograd_hopper_kernels)
  endif()
  foreach(row IN LISTS rows)
    string(REPLACE ", " _ name "${row}")
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${header}\"\nIG_DEFINE_VARIANT(${row});\n")
    target_sources(${target} PRIVATE ${source})
  endforeach()
endfunction()
