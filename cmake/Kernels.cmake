# ig_add_kernels(FILES...) and ig_add_variants(PASS FAMILY HEADER) add kernels to the library.

# ig_simulate(TARGET FILES...) adds kernel files to TARGET, compiled for the simulator.
function(ig_simulate target)
  set(options -O2 -fno-strict-aliasing -Wno-uninitialized ${IG_FUZZ_COVERAGE})
  if(IG_FUZZ)
    # ASan knows nothing of the fibers' stacks. UBSan still checks the arrays on them.
    list(APPEND options -mllvm -asan-stack=0)
  endif()
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file STEM stem)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${target}/${stem}.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${file}\"  // NOLINT\n")
    target_sources(${target} PRIVATE ${source})
    set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                PROPERTIES COMPILE_OPTIONS "${options}")
  endforeach()
endfunction()

if(IG_DEVICE STREQUAL none)
  return()
endif()

function(ig_add_kernels_to target)
  if(IG_DEVICE STREQUAL sim)
    ig_simulate(${target} ${ARGN})
  else()
    target_sources(${target} PRIVATE ${ARGN})
  endif()
endfunction()

# ig_add_kernel_objects(TARGET [HOPPER] FILES...) makes an object library for this build's device.
function(ig_add_kernel_objects target)
  cmake_parse_arguments(PARSE_ARGV 1 arg HOPPER "" "")
  add_library(${target} OBJECT)
  ig_add_kernels_to(${target} ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  if(arg_HOPPER)
    target_compile_definitions(${target} PRIVATE IG_HOPPER_ONLY)
  endif()
  if(IG_DEVICE STREQUAL sim)
    target_include_directories(${target} SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})
    return()
  endif()
  # Without contraction, two instantiations of one formula round alike.
  target_compile_options(${target} PRIVATE --fmad=false)
  if(IG_WARNINGS_ARE_ERRORS)
    target_compile_options(${target} PRIVATE -Xptxas=-warn-spills,-warn-lmem-usage,-Werror)
  endif()
  if(arg_HOPPER)
    # CMake 3.25 cannot name sm_90a.
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(${target} PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  endif()
endfunction()

ig_add_kernel_objects(isograd_kernels)
ig_add_kernel_objects(isograd_hopper_kernels HOPPER)
# A block's limit on RTX 30 to 50, which have the least.
target_compile_definitions(isograd_kernels PRIVATE IG_MOST_SHARED_BYTES=101376)
set(IG_KERNEL_TARGETS isograd_kernels isograd_hopper_kernels)

# ig_add_own_kernels(NAME [HOPPER] FILES...) makes a library of kernels from outside isograd.
# libisograd.so hides core/device/launch.h, so whoever links NAME gets all of isograd's objects too.
function(ig_add_own_kernels name)
  ig_add_kernel_objects(${name}_objects ${ARGN})
  set(parts isograd_objects ${IG_KERNEL_TARGETS})
  if(IG_DEVICE STREQUAL sim)
    list(APPEND parts isograd_simulator_objects)
  endif()
  add_library(${name} STATIC)
  target_link_libraries(${name} PRIVATE ${name}_objects)
  foreach(part IN LISTS parts)
    target_link_libraries(${name} INTERFACE ${part} $<TARGET_OBJECTS:${part}>)
  endforeach()
endfunction()

function(ig_add_kernels)
  ig_add_kernels_to(isograd_kernels ${ARGN})
endfunction()

# For kernels that only the sm90 families launch.
function(ig_add_hopper_kernels)
  ig_add_kernels_to(isograd_hopper_kernels ${ARGN})
endfunction()

# The preprocessor lists the kernels of core/plan/variants.h.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS core/plan/variants.h)
file(CONFIGURE OUTPUT kernel_rows.c CONTENT
     "#include \"core/plan/variants.h\"\nIG_ATTENTION_VARIANTS(IG_KERNELS_OF)\n")
execute_process(COMMAND ${CMAKE_C_COMPILER} -E -P -I. -Iinclude ${PROJECT_BINARY_DIR}/kernel_rows.c
                WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE IG_KERNEL_ROWS
                COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE " " "" IG_KERNEL_ROWS "${IG_KERNEL_ROWS}")

# Builds HEADER's IG_DEFINE_KERNEL for each of a family's kernels of a pass, one file a kernel.
function(ig_add_variants pass family header)
  string(REGEX MATCHALL "ROW\\(${pass},${family},[^)]*" rows "${IG_KERNEL_ROWS}")
  list(TRANSFORM rows REPLACE "^ROW\\(" "")
  set(target isograd_kernels)
  if(family MATCHES ^sm90)
    set(target isograd_hopper_kernels)
  endif()
  foreach(row IN LISTS rows)
    string(REPLACE , _ name "${row}")
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${header}\"\nIG_DEFINE_KERNEL(${row});\n")
    ig_add_kernels_to(${target} ${source})
  endforeach()
endfunction()
