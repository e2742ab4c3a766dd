target_sources(isograd_objects PRIVATE report.c tensor.c workspace.c)

if(IG_DEVICE STREQUAL none)
  target_sources(isograd_objects PRIVATE no_device.c)
else()
  target_sources(isograd_objects PRIVATE launch_cuda.c)
  target_link_libraries(isograd_objects PUBLIC CUDA::cudart_static)
endif()
