if(NOT TARGET example-sliding-tile)
  return()
endif()

ig_add_suite(examples sliding_tile.c)
add_dependencies(test_examples example-sliding-tile)
