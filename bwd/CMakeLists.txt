# Attention
target_sources(isograd_objects PRIVATE backward.c sm90/chains.c sm90/deferral.c)
ig_add_families(backward)
ig_add_family_kernels(sm90 sm90/convert_dq.cu)

target_sources(isograd_objects PRIVATE ograd_dot_o/plan.c)
ig_add_kernels(ograd_dot_o/ograd_dot_o.cu ograd_dot_o/sink_gradient.cu)

target_sources(isograd_objects PRIVATE bias/bias_gradient.c)
ig_add_kernels(bias/bias_gradient_kernels.cu bias/narrow_bias_gradient.cu
               bias/sum_bias_parts.cu)

target_sources(isograd_objects PRIVATE short/plan.c)
ig_add_kernels(short/short_backward.cu)

target_sources(isograd_objects PRIVATE pages/pages.c)
ig_add_kernels(pages/clear_gradients.cu pages/gather_pages.cu pages/list_pages.cu
               pages/sum_into_pages.cu)

target_sources(isograd_objects PRIVATE summed_dv/summed_dv.c)
ig_add_kernels(summed_dv/add_dv_to_dk.cu)

target_sources(isograd_objects PRIVATE topk/topk.c topk/waves.c)
ig_add_kernels(topk/large_lse.cu topk/list_shares.cu topk/make_shares.cu topk/query_gradient.cu
               topk/write_keys.cu)
ig_add_family_kernels(sm90 topk/latent_backward.cu)

# Scatter-add
target_sources(isograd_objects PRIVATE scatter/scatter.c scatter/sort.c)
ig_add_kernels(scatter/bag_terms.cu scatter/clear.cu scatter/group.cu scatter/hashed_sums.cu
               scatter/sort_kernels.cu scatter/sorted_sums.cu)
