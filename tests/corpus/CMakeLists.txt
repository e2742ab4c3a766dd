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
