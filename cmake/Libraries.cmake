# libisograd.so and libisograd.a. Each holds its own CUDA runtime, and shows only the header's names.

function(ig_add_library target kind)
  add_library(${target} ${kind} ${ARGN})
  add_library(isograd::${target} ALIAS ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME isograd)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set(IG_LIBRARIES ${IG_LIBRARIES} ${target} PARENT_SCOPE)
endfunction()

set(IG_LIBRARIES "")
set(IG_STATIC_DEPENDENCIES "")

ig_add_library(isograd SHARED)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# Releases only append to the interface, so the soname does not follow the version.
set_target_properties(isograd PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                         LINK_DEPENDS ${exports})
target_link_libraries(isograd PRIVATE isograd_objects ${IG_KERNEL_TARGETS})
target_link_options(isograd PRIVATE LINKER:--version-script=${exports})

if(IG_DEVICE STREQUAL sim)
  target_link_libraries(isograd PRIVATE isograd_simulator_objects)
  target_compile_definitions(isograd INTERFACE IG_SIMULATED)
  return()
endif()

# The archive holds one object, linked from all the others, so that its inner names can be made
# local and no kernel's constructor is left behind. objcopy cannot edit link-time code.
target_compile_options(isograd_objects PRIVATE -fno-lto)
set(parts isograd_objects ${IG_KERNEL_TARGETS})
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
find_package(OpenMP REQUIRED COMPONENTS C)
set(IG_STATIC_DEPENDENCIES ${OpenMP_C_LIB_NAMES} m)
if(IG_DEVICE STREQUAL cuda)
  list(APPEND objects $<TARGET_FILE:CUDA::cudart_static>)
  list(APPEND IG_STATIC_DEPENDENCIES stdc++ pthread dl rt)
endif()
list(REMOVE_DUPLICATES IG_STATIC_DEPENDENCIES)
add_custom_command(
  OUTPUT isograd.o
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -Wl,--force-group-allocation -o isograd.o ${objects}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=ig_* isograd.o
  DEPENDS ${parts} ${objects}
  COMMAND_EXPAND_LISTS VERBATIM)

ig_add_library(isograd_static STATIC ${PROJECT_BINARY_DIR}/isograd.o)
set_target_properties(isograd_static PROPERTIES LINKER_LANGUAGE C)
# As flags, since a parent project may have a target named m or rt.
list(TRANSFORM IG_STATIC_DEPENDENCIES PREPEND -l)
if(OpenMP_omp_LIBRARY)
  # Clang's OpenMP library lies off the linker's path.
  cmake_path(GET OpenMP_omp_LIBRARY PARENT_PATH folder)
  list(PREPEND IG_STATIC_DEPENDENCIES -L${folder})
endif()
target_link_libraries(isograd_static INTERFACE ${IG_STATIC_DEPENDENCIES})
