find_package(PkgConfig REQUIRED)
pkg_check_modules(Criterion REQUIRED IMPORTED_TARGET criterion)

# ig_add_suite(NAME FILES...) builds tests/test_NAME in the build folder.
function(ig_add_suite name)
  add_executable(test_${name} ${ARGN})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(test_${name} PRIVATE isograd PkgConfig::Criterion m)
  # ./run test reads the report. Given CRITERION_OUTPUTS instead, Criterion leaks, and ASan fails it.
  add_test(NAME ${name} COMMAND test_${name} --tap=${PROJECT_BINARY_DIR}/tests/${name}.tap)
endfunction()

add_library(curand_draws OBJECT curand/draws.cpp)
target_include_directories(curand_draws PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(curand_draws SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})

add_library(test_script OBJECT script/script.c)
target_link_libraries(test_script PUBLIC PkgConfig::Criterion)

add_subdirectory(api)
add_subdirectory(reference)
add_subdirectory(attention)
add_subdirectory(merge)
add_subdirectory(rows)
add_subdirectory(conformance)
add_subdirectory(schedule)
add_subdirectory(simulator)
add_subdirectory(harness)
add_subdirectory(corpus)
add_subdirectory(train)
add_subdirectory(examples)
add_subdirectory(llmc)
add_subdirectory(parallel)
