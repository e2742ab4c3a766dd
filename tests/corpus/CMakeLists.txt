if(IG_DEVICE STREQUAL none)
  return()
endif()

set(corpora ${PROJECT_SOURCE_DIR}/fuzz/corpus)
file(GLOB names RELATIVE ${corpora} ${corpora}/*)
ig_add_suite(corpus replay.c)
set(tests "")
foreach(name IN LISTS names)
  add_dependencies(test_corpus replay_${name})
  string(APPEND tests "REPLAY(${name})")
endforeach()
target_compile_definitions(test_corpus PRIVATE IGT_TESTS=${tests} IGT_CORPORA="${corpora}"
                                               IGT_BUILD="${PROJECT_BINARY_DIR}")

ig_add_suite(limits limits.c)
target_link_libraries(test_limits PRIVATE test_script)
target_compile_definitions(test_limits PRIVATE IGT_CORPORA="${corpora}"
                                               IGT_HAS_LIBFUZZER=$<BOOL:${IG_FUZZ}>)
if(IG_FUZZ)
  add_dependencies(test_limits fuzz_rows)
endif()
