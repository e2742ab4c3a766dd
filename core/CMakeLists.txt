target_sources(isograd_objects PRIVATE report.c tensor.c workspace.c)
target_sources(isograd_objects PRIVATE api.c check_attention.c check_rows.c check_struct.c
                                       check_tensor.c overlap.c)
target_link_libraries(isograd_objects PUBLIC m)

if(IG_DEVICE STREQUAL none)
  target_sources(isograd_objects PRIVATE no_device.c)
else()
  target_sources(isograd_objects PRIVATE attention_plan.c launch_cuda.c row_access.c tile_map.c)
  target_link_libraries(isograd_objects PUBLIC CUDA::cudart_static)
endif()
