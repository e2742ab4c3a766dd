find_package(PkgConfig REQUIRED)
pkg_check_modules(Criterion REQUIRED IMPORTED_TARGET criterion)

add_library(suite_main OBJECT runner/main.c)
target_link_libraries(suite_main PUBLIC PkgConfig::Criterion)

# ig_add_test_program(NAME FILES...) builds tests/NAME in the build folder.
function(ig_add_test_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE isograd suite_main m)
endfunction()

# ig_add_suite(NAME FILES...) builds tests/test_NAME, for ./run test.
function(ig_add_suite name)
  ig_add_test_program(test_${name} ${ARGN})
  # ./run test reads the report. Given CRITERION_OUTPUTS instead, Criterion leaks, and ASan fails it.
  add_test(NAME ${name} COMMAND test_${name} --tap=${PROJECT_BINARY_DIR}/tests/${name}.tap)
endfunction()

add_library(curand_draws OBJECT curand/draws.cpp)
target_include_directories(curand_draws PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(curand_draws SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})

add_library(test_script OBJECT script/script.c)
target_link_libraries(test_script PUBLIC PkgConfig::Criterion)

add_subdirectory(runner)
add_subdirectory(api)
add_subdirectory(reference)
add_subdirectory(attention)
add_subdirectory(merge)
add_subdirectory(rows)
add_subdirectory(conformance)
add_subdirectory(launch)
add_subdirectory(layout)
add_subdirectory(schedule)
add_subdirectory(simulator)
add_subdirectory(flags)
add_subdirectory(harness)
add_subdirectory(corpus)
add_subdirectory(bits)
add_subdirectory(train)
add_subdirectory(examples)
add_subdirectory(llmc)
add_subdirectory(parallel)
