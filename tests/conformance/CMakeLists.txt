# The probes and a core/device/launch.h, as a shared library that exports only igt_NAME.
function(add_side name)
  add_library(probes_${name} SHARED side.c ${PROJECT_SOURCE_DIR}/core/base/report.c)
  set_target_properties(probes_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(probes_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  target_compile_definitions(probes_${name} PRIVATE IGT_SIDE=igt_${name})
  target_link_options(probes_${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/side.map)
  target_link_libraries(probes_${name} PRIVATE ${ARGN})
  target_link_libraries(test_conformance PRIVATE probes_${name})
endfunction()

ig_add_suite(conformance arithmetic.c boxes.c copies.c products.c support.c threads.c)
target_link_libraries(test_conformance PRIVATE isograd_harness)

add_side(simulator isograd_simulator)
ig_simulate(probes_simulator probes_common.cu probes_hopper.cu)

if(IG_DEVICE STREQUAL cuda)
  ig_add_kernel_objects(probes_common probes_common.cu)
  ig_add_kernel_objects(probes_hopper HOPPER probes_hopper.cu)
  add_side(gpu probes_common probes_hopper CUDA::cudart_static)
  target_sources(probes_gpu PRIVATE ${PROJECT_SOURCE_DIR}/core/device/launch_cuda.c)
  target_compile_definitions(test_conformance PRIVATE IGT_REAL_GPU)
endif()
