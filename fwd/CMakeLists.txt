# Attention
target_sources(isograd_objects PRIVATE dropout_mask.c forward.c forward_portable.c forward_sm90.c)
ig_add_kernels(dropout_mask_kernel.cu forward_reset.cu)
ig_add_variants(forward portable fwd/forward_portable.cuh)
ig_add_variants(forward sm90 fwd/forward_sm90.cuh)

# Gather
target_sources(isograd_objects PRIVATE gather.c)
ig_add_kernels(gather_kernels.cu)
