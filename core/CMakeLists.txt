target_sources(isograd_objects PRIVATE report.c tensor.c workspace.c)
target_sources(isograd_objects PRIVATE api.c check_attention.c check_merge.c check_rows.c
                                       check_struct.c check_tensor.c overlap.c sliding_tile.c)
target_link_libraries(isograd_objects PUBLIC m)

if(IG_DEVICE STREQUAL none)
  target_sources(isograd_objects PRIVATE no_device.c)
else()
  target_sources(isograd_objects PRIVATE attention_plan.c row_access.c sequences.c staging.c
                                         tile_map.c tile_table.c portable/plan.c wide/plan.c)
  ig_add_kernels(clear_outside.cu copy_rows.cu read_lengths.cu tile_table.cu)
endif()
if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_objects PRIVATE launch_cuda.c)
  target_link_libraries(isograd_objects PUBLIC CUDA::cudart_static)
endif()
