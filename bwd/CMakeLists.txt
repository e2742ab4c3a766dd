# Attention
target_sources(isograd_objects PRIVATE backward.c portable/plan.c sm90/plan.c sm90_wide/plan.c)
ig_add_variants(backward portable bwd/portable/kernel.cuh)
ig_add_variants(backward sm90 bwd/sm90/consumer.cuh)
ig_add_variants(backward sm90_wide bwd/sm90_wide/kernel.cuh)
ig_add_hopper_kernels(sm90/convert_dq.cu)

ig_add_kernels(ograd_dot_o/ograd_dot_o.cu ograd_dot_o/sink_gradient.cu)

target_sources(isograd_objects PRIVATE bias/bias_gradient.c)
ig_add_kernels(bias/bias_gradient_kernels.cu)

# Scatter-add
target_sources(isograd_objects PRIVATE scatter/scatter.c scatter/sort.c)
ig_add_kernels(scatter/clear.cu scatter/fold.cu scatter/group.cu scatter/leaves.cu scatter/rank.cu
               scatter/sort_kernels.cu)
