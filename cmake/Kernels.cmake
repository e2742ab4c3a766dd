# ig_add_kernels(FILES...) and ig_add_families(PASS) add kernels to the library.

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
                                PROPERTIES COMPILE_OPTIONS "${options}"
                                           COMPILE_DEFINITIONS [[IG_HOST_PTX="fuzz/sim/ptx.h"]])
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
    # Only the attention forwards use local memory on purpose, for a row's earlier segments.
    list(FILTER ARGN EXCLUDE REGEX "/forward_[^/]*$")
    if(IG_WARNINGS_ARE_ERRORS AND ARGN)
      set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target}
                   APPEND PROPERTY COMPILE_OPTIONS -Xptxas=-warn-lmem-usage)
    endif()
  endif()
endfunction()

# ig_add_kernel_objects(TARGET [HOPPER] FILES...) makes an object library for this build's device.
function(ig_add_kernel_objects target)
  cmake_parse_arguments(PARSE_ARGV 1 arg HOPPER "" "")
  add_library(${target} OBJECT)
  ig_add_kernels_to(${target} ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  if(arg_HOPPER)
    target_compile_definitions(${target} PRIVATE IG_KERNEL_ISA=IG_ISA_sm90a)
  endif()
  if(IG_DEVICE STREQUAL sim)
    target_include_directories(${target} SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})
    return()
  endif()
  # Without contraction, two instantiations of one formula round alike.
  target_compile_options(${target} PRIVATE --fmad=false)
  if(IG_WARNINGS_ARE_ERRORS)
    target_compile_options(${target} PRIVATE -Xptxas=-warn-spills,-Werror)
  endif()
  if(arg_HOPPER)
    # CMake 3.25 cannot name sm_90a.
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(${target} PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  endif()
endfunction()

ig_add_kernel_objects(isograd_sm80_kernels)
ig_add_kernel_objects(isograd_sm90a_kernels HOPPER)
# A block's limit on RTX 30 to 50, which have the least.
target_compile_definitions(isograd_sm80_kernels PRIVATE IG_MOST_SHARED_BYTES=101376)
target_compile_definitions(isograd_sm90a_kernels PRIVATE IG_MOST_SHARED_BYTES=232448)
set(IG_KERNEL_TARGETS isograd_sm80_kernels isograd_sm90a_kernels)

# ig_add_own_kernels(NAME [HOPPER] FILES...) makes a library of kernels from outside isograd.
# libisograd.so hides core/device/launch.h, so whoever links NAME gets all of isograd's objects too.
function(ig_add_own_kernels name)
  ig_add_kernel_objects(${name}_objects ${ARGN})
  # Such kernels may include these two headers by their first paths.
  set(aliases ${PROJECT_BINARY_DIR}/aliases)
  file(CONFIGURE OUTPUT ${aliases}/core/launch.h CONTENT "#include \"core/device/launch.h\"\n")
  file(CONFIGURE OUTPUT ${aliases}/core/ptx/ptx.cuh CONTENT "#include \"core/device/ptx.cuh\"\n")
  target_include_directories(${name}_objects PRIVATE ${aliases})
  set(parts isograd_objects ${IG_KERNEL_TARGETS})
  if(IG_DEVICE STREQUAL sim)
    list(APPEND parts isograd_simulator_objects)
  endif()
  add_library(${name} STATIC)
  target_link_libraries(${name} PRIVATE ${name}_objects)
  target_include_directories(${name} INTERFACE ${aliases})
  foreach(part IN LISTS parts)
    target_link_libraries(${name} INTERFACE ${part} $<TARGET_OBJECTS:${part}>)
  endforeach()
endfunction()

function(ig_add_kernels)
  ig_add_kernels_to(isograd_sm80_kernels ${ARGN})
endfunction()

# The preprocessor lists the families, variants and kernels of core/plan/variants.h.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS core/plan/variants.h)
file(CONFIGURE OUTPUT variant_tables.c CONTENT [[
#include "core/plan/variants.h"
#define FAMILY(family, isa, ...) FAMILY_ROW(family, isa)
#define VARIANT(family, dtype, dim, ...) VARIANT_ROW(#family, IG_DTYPE_##dtype, dim)
IG_FAMILIES(FAMILY) IG_ATTENTION_VARIANTS(VARIANT) IG_ATTENTION_VARIANTS(IG_KERNELS_OF)
IG_FITTED_KERNELS(IG_FITTED_KERNEL_ROW)
]])
execute_process(COMMAND ${CMAKE_C_COMPILER} -E -P -I. -Iinclude ${PROJECT_BINARY_DIR}/variant_tables.c
                WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE IG_VARIANT_TABLES
                COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE " " "" IG_VARIANT_TABLES "${IG_VARIANT_TABLES}")

# ig_table_rows(NAME START RESULT) lists what stands in the brackets of each NAME(START...).
function(ig_table_rows name start result)
  string(REGEX MATCHALL "${name}\\(${start}[^)]*" rows "${IG_VARIANT_TABLES}")
  list(TRANSFORM rows REPLACE "^${name}\\(" "")
  set(${result} ${rows} PARENT_SCOPE)
endfunction()

# Adds kernels that only one family launches, for that family's instruction set.
function(ig_add_family_kernels family)
  ig_table_rows(FAMILY_ROW ${family}, row)
  string(REPLACE ${family}, "" isa ${row})
  ig_add_kernels_to(isograd_${isa}_kernels ${ARGN})
endfunction()

# Builds each family's folder of a pass: plan.c, and kernel.cuh once for each of its kernels.
function(ig_add_families pass)
  ig_table_rows(FAMILY_ROW "" families)
  list(TRANSFORM families REPLACE ",.*" "")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  foreach(family IN LISTS families)
    target_sources(isograd_objects PRIVATE ${family}/plan.c)
    foreach(kind KERNEL FITTED_KERNEL)
      ig_table_rows(IG_${kind}_ROW ${pass},${family}, rows)
      foreach(row IN LISTS rows)
        string(REPLACE , _ name "${row}")
        set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
        file(CONFIGURE OUTPUT ${source}
             CONTENT "#include \"${folder}/${family}/kernel.cuh\"\nIG_DEFINE_${kind}(${row});\n")
        ig_add_family_kernels(${family} ${source})
      endforeach()
    endforeach()
  endforeach()
endfunction()

# Gives a program the variants as data, in variant_list.h: {family's name, ig_dtype, dim}, ...
function(ig_list_variants target)
  ig_table_rows(VARIANT_ROW "" rows)
  list(JOIN rows "}, {" rows)
  set(folder ${PROJECT_BINARY_DIR}/variant_list)
  file(CONFIGURE OUTPUT ${folder}/variant_list.h CONTENT "#define IG_VARIANT_LIST {${rows}}\n")
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
