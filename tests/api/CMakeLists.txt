# overlap.c tests the search itself, which the shared library hides.
ig_add_suite(api attention.c fixture.c key_ranges.c layouts.c overlap.c rows.c sliding_tile.c
             structs.c tensors.c top_k.c
             ${PROJECT_SOURCE_DIR}/core/api/overlap.c ${PROJECT_SOURCE_DIR}/core/base/tensor.c)
target_sources(test_api PRIVATE binary_interface.c header.c older_callers.c)
find_package(Threads REQUIRED)
target_link_libraries(test_api PRIVATE isograd_harness Threads::Threads)

# A user's file, with strict warnings: as C99 and as C++17, alone and beside CUDA's headers.
function(add_guest name source)
  add_library(guest_${name} OBJECT ${source})
  set_target_properties(guest_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF CXX_EXTENSIONS OFF)
  target_compile_options(guest_${name} PRIVATE -pedantic -Werror -Wconversion -Wundef)
  target_compile_definitions(guest_${name} PRIVATE GUEST=igt_guest_${name} ${ARGN})
  target_include_directories(guest_${name} SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})
  target_link_libraries(guest_${name} PRIVATE isograd)
  target_link_libraries(test_api PRIVATE guest_${name})
endfunction()

file(CONFIGURE OUTPUT guest.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/guest.c\"  // NOLINT\n")
add_guest(c99 guest.c)
add_guest(c99_cuda guest.c WITH_CUDA)
add_guest(cxx17 ${CMAKE_CURRENT_BINARY_DIR}/guest.cpp)
add_guest(cxx17_cuda ${CMAKE_CURRENT_BINARY_DIR}/guest.cpp WITH_CUDA)
