# Defines isograd::isograd and isograd::isograd_static. Neither needs another package.
include("${CMAKE_CURRENT_LIST_DIR}/isograd-targets.cmake")
