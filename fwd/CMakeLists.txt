# Attention
target_sources(isograd_objects PRIVATE dropout_mask.c forward.c forward_portable.c forward_sm90.c
                                       forward_wide.c key_splits.c merge.c)
ig_add_kernels(dropout_mask_kernel.cu forward_reset.cu merge_kernel.cu merge_splits.cu)
ig_add_variants(forward portable fwd/forward_portable.cuh)
ig_add_variants(forward sm90 fwd/forward_sm90.cuh)
ig_add_variants(forward sm90_wide fwd/forward_wide.cuh)

# Gather
target_sources(isograd_objects PRIVATE gather.c)
ig_add_kernels(gather_kernels.cu)
