# Attention
target_sources(isograd_objects PRIVATE backward.c)
ig_add_kernels(ograd_dot_o.cu convert_dq.cu)
ig_add_variants(sm90 bwd/dq_dk_dv_sm90.cuh)

# Scatter-add
target_sources(isograd_objects PRIVATE scatter.c scatter_sort.c)
ig_add_kernels(scatter_clear.cu scatter_fold.cu scatter_leaves.cu scatter_rank.cu
               scatter_sort_kernels.cu)
