# Prints the list that WANTED becomes with the toolkit of version TOOLKIT.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/Architectures.cmake)
ig_resolve_architectures("${WANTED}" ${TOOLKIT} list)
message("${list}")
