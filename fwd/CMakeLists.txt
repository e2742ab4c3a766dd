# Attention
target_sources(isograd_objects PRIVATE forward.c portable/plan.c sm90/plan.c sm90_wide/plan.c)
ig_add_kernels(common/reset_tickets.cu)
ig_add_variants(forward portable fwd/portable/kernel.cuh)
ig_add_variants(forward sm90 fwd/sm90/consumer.cuh)
ig_add_variants(forward sm90_wide fwd/sm90_wide/kernel.cuh)

target_sources(isograd_objects PRIVATE merge/key_splits.c merge/merge.c)
ig_add_kernels(merge/merge_kernel.cu merge/merge_splits.cu)

target_sources(isograd_objects PRIVATE dropout_mask/dropout_mask.c)
ig_add_kernels(dropout_mask/dropout_mask_kernel.cu)

# Gather
target_sources(isograd_objects PRIVATE gather/gather.c)
ig_add_kernels(gather/gather_kernels.cu)
