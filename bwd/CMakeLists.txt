# Attention
target_sources(isograd_objects PRIVATE backward.c backward_portable.c backward_sm90.c
                                       backward_wide.c bias_gradient.c)
ig_add_kernels(bias_gradient_kernels.cu ograd_dot_o.cu sink_gradient.cu)
ig_add_variants(backward portable bwd/dq_dk_dv_portable.cuh)
ig_add_variants(backward sm90 bwd/dq_dk_dv_sm90.cuh)
ig_add_variants(backward sm90_wide bwd/dq_dk_dv_wide.cuh)
ig_add_hopper_kernels(convert_dq.cu)

# Scatter-add
target_sources(isograd_objects PRIVATE scatter.c scatter_sort.c)
ig_add_kernels(scatter_clear.cu scatter_fold.cu scatter_group.cu scatter_leaves.cu
               scatter_rank.cu scatter_sort_kernels.cu)
