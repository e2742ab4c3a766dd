# Attention
ig_add_hopper_kernels()

# Scatter-add
target_sources(isograd_objects PRIVATE scatter.c scatter_sort.c)
ig_add_kernels(scatter_clear.cu scatter_fold.cu scatter_leaves.cu scatter_rank.cu
               scatter_sort_kernels.cu)
