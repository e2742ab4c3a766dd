# Attention
ig_add_hopper_kernels()

# Gather
target_sources(isograd_objects PRIVATE gather.c)
ig_add_kernels(gather_kernels.cu)
