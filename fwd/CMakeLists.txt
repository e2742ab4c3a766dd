# Attention
target_sources(isograd_objects PRIVATE forward.c common/tickets.c)
ig_add_families(forward)
ig_add_kernels(common/reset_tickets.cu)

target_sources(isograd_objects PRIVATE short/plan.c)
ig_add_kernels(short/short_forward.cu)
ig_add_family_kernels(sm90 short/few_keys_forward.cu)

target_sources(isograd_objects PRIVATE topk/topk.c)
ig_add_kernels(topk/forward_topk.cu topk/key_weights.cu)
ig_add_family_kernels(sm90 topk/forward_latent.cu topk/latent_weights.cu)

target_sources(isograd_objects PRIVATE merge/merge.c merge/merge_splits.c)
ig_add_kernels(merge/merge_kernel.cu merge/merge_splits_kernel.cu)

target_sources(isograd_objects PRIVATE dropout_mask/dropout_mask.c)
ig_add_kernels(dropout_mask/dropout_mask_kernel.cu)

# Gather
target_sources(isograd_objects PRIVATE gather/gather.c)
ig_add_kernels(gather/bag_sums.cu gather/dots.cu gather/gather_kernels.cu)
