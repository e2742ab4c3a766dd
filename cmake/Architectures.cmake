# Which GPUs the kernels that are not Hopper's own are compiled for.

# ig_resolve_architectures(WANTED TOOLKIT_VERSION RESULT) turns a user's choice into CMake's list.
function(ig_resolve_architectures wanted toolkit result)
  if(toolkit VERSION_LESS 12.4)
    message(FATAL_ERROR "isograd needs CUDA 12.4 or later, and this nvcc is ${toolkit}.")
  endif()
  if(wanted STREQUAL release)
    # A driver refuses PTX from a later toolkit, so each known GPU gets machine code.
    set(wanted 80 89-real 90-real)
    if(toolkit VERSION_GREATER_EQUAL 12.8)
      list(APPEND wanted 100-real 120-real)
    endif()
  elseif(wanted STREQUAL native)
    set(wanted "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
    if(NOT wanted MATCHES "^[0-9]")
      message(FATAL_ERROR "isograd's architecture list is native, and CUDA finds no GPU.")
    endif()
  endif()

  set(advice "Give release, native, or a list from 80 on, such as 80;89-real.")
  if(wanted STREQUAL "")
    message(FATAL_ERROR "isograd's architecture list is empty. ${advice}")
  elseif(NOT wanted)
    # OFF leaves the choice to the user's flags.
    set(${result} OFF PARENT_SCOPE)
    return()
  endif()
  set(ptx_for_hopper FALSE)
  foreach(entry IN LISTS wanted)
    if(NOT entry MATCHES "^([0-9]+)[af]?(-real|-virtual)?$")
      message(FATAL_ERROR "isograd's architecture list has '${entry}'. ${advice}")
    elseif(CMAKE_MATCH_1 LESS 80)
      message(FATAL_ERROR "isograd's architecture list has ${entry}, and the kernels need sm_80 "
                          "or later. ${advice}")
    elseif(CMAKE_MATCH_1 LESS_EQUAL 90 AND NOT entry MATCHES "-real$")
      set(ptx_for_hopper TRUE)
    endif()
  endforeach()
  # Older PTX would run on Hopper, but slower and with other f32 bits. With its own machine code,
  # Hopper runs the same instructions from every list that serves it.
  if(ptx_for_hopper AND NOT wanted MATCHES "(^|;)90a?(-real)?(;|$)")
    list(APPEND wanted 90-real)
  endif()
  set(${result} ${wanted} PARENT_SCOPE)
endfunction()
