add_subdirectory(train)
add_subdirectory(bench)
add_subdirectory(examples)
