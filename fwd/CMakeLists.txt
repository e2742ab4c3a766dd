# Attention
target_sources(isograd_objects PRIVATE forward.c)
ig_add_kernels(forward_reset.cu)
ig_add_variants(sm90 fwd/forward_sm90.cuh)

# Gather
target_sources(isograd_objects PRIVATE gather.c)
ig_add_kernels(gather_kernels.cu)
