target_sources(isograd_objects PRIVATE base/report.c base/tensor.c base/workspace.c)
target_sources(isograd_objects PRIVATE api/api.c api/check_attention.c api/check_merge.c
                                       api/check_rows.c api/check_struct.c api/check_tensor.c
                                       api/key_ranges.c api/overlap.c api/sliding_tile.c)
target_link_libraries(isograd_objects PUBLIC m)

if(IG_DEVICE STREQUAL none)
  target_sources(isograd_objects PRIVATE api/no_device.c)
  return()
endif()

target_sources(isograd_objects PRIVATE plan/dispatch.c plan/group_parts.c plan/key_splits.c
                                       plan/masks.c
                                       plan/operands.c plan/plan.c plan/score_terms.c
                                       plan/sequences.c plan/staging.c plan/tile_table.c)
ig_add_kernels(plan/clear_outside.cu plan/copy_rows.cu plan/pack_blocks.cu plan/range_cells.cu
               plan/read_lengths.cu plan/tile_table.cu)
target_sources(isograd_objects PRIVATE portable/plan.c short/plan.c sm90/tile_map.c sm90_wide/plan.c
                                       topk/plan.c)
target_sources(isograd_objects PRIVATE rows/access.c rows/bags.c rows/tree.c)
ig_add_kernels(rows/check_offsets.cu rows/fold.cu)
if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_objects PRIVATE device/launch_cuda.c)
  target_link_libraries(isograd_objects PUBLIC CUDA::cudart_static)
endif()
