find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)

add_library(isograd_fuzzing STATIC bits.c input.c session.c)
target_link_libraries(isograd_fuzzing PUBLIC isograd_harness Threads::Threads
                      PRIVATE OpenMP::OpenMP_C ${CMAKE_DL_LIBS})

# ig_add_fuzzer(NAME FILES...), where FILES define igf_target (target.h), builds replay_NAME and,
# with IG_FUZZ, fuzz_NAME in the build folder. Both link the object library NAME_target.
function(ig_add_fuzzer name)
  add_library(${name}_target OBJECT ${ARGN})
  target_link_libraries(${name}_target PUBLIC isograd_fuzzing)
  set(kinds replay)
  if(IG_FUZZ)
    list(APPEND kinds fuzz)
  endif()
  foreach(kind IN LISTS kinds)
    add_executable(${kind}_${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${kind}_main.c)
    set_target_properties(${kind}_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    target_compile_definitions(${kind}_${name} PRIVATE IGF_TARGET="${name}")
    target_link_libraries(${kind}_${name} PRIVATE ${name}_target)
  endforeach()
  if(IG_FUZZ)
    # libFuzzer looks its optional hooks up by name.
    set_target_properties(fuzz_${name} PROPERTIES C_VISIBILITY_PRESET default)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

ig_add_fuzzer(attention attention.c attention_cuts.c attention_draw.c attention_sequences.c
              attention_aims.c attention_top_k.c)
ig_list_variants(attention_target)
ig_add_fuzzer(canvas canvas.c)
ig_add_fuzzer(merge merge.c)
ig_add_fuzzer(rows rows.c)
ig_add_fuzzer(arguments arguments.c arguments_draw.c arguments_memory.c)
