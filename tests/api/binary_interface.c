/* What a compiled program relies on, for 64-bit Linux. A release adds lines here, and raises the
 * size of a struct that starts with `size`. No other line may ever change. */
#include <criterion/criterion.h>

#include "isograd.h"

#define HAS_TYPE(value, type) __builtin_types_compatible_p(__typeof__(value), type)
#define FIELD(owner, offset, type, name)                                                        \
  cr_expect(offsetof(owner, name) == (offset) && HAS_TYPE((owner){0}.name, type), "%s changed", \
            #name)
#define FUNCTION(result, name, ...) \
  cr_expect(HAS_TYPE(name, result(__VA_ARGS__)), "%s changed", #name)

Test(binary_interface, ig_tensor_keeps_its_layout) {
  FIELD(ig_tensor, 0, void *, data);
  FIELD(ig_tensor, 8, ig_dtype, dtype);
  FIELD(ig_tensor, 12, int32_t, ndim);
  FIELD(ig_tensor, 16, int64_t[4], shape);
  FIELD(ig_tensor, 48, int64_t[4], strides);
  cr_expect_eq(sizeof(ig_tensor), 80);
}

Test(binary_interface, ig_context_keeps_its_layout) {
  FIELD(ig_context, 0, size_t, size);
  FIELD(ig_context, 8, ig_backend, backend);
  FIELD(ig_context, 12, int32_t, max_sms);
  FIELD(ig_context, 16, void *, stream);
  FIELD(ig_context, 24, void *, workspace);
  FIELD(ig_context, 32, size_t, workspace_bytes);
  FIELD(ig_context, 40, uint32_t *, faults);
  cr_expect_eq(sizeof(ig_context), 48);
}

Test(binary_interface, ig_attention_keeps_its_layout) {
  FIELD(ig_attention, 0, size_t, size);
  FIELD(ig_attention, 8, ig_tensor, q);
  FIELD(ig_attention, 88, ig_tensor, k);
  FIELD(ig_attention, 168, ig_tensor, v);
  FIELD(ig_attention, 248, ig_tensor, o);
  FIELD(ig_attention, 328, ig_tensor, lse);
  FIELD(ig_attention, 408, double, scale);
  FIELD(ig_attention, 416, double, softcap);
  FIELD(ig_attention, 424, ig_mask, mask);
  FIELD(ig_attention, 428, ig_align, align);
  FIELD(ig_attention, 432, int64_t, window_left);
  FIELD(ig_attention, 440, int64_t, window_right);
  FIELD(ig_attention, 448, int64_t, sink_tokens);
  FIELD(ig_attention, 456, ig_tensor, block_mask);
  FIELD(ig_attention, 536, int32_t, block_q);
  FIELD(ig_attention, 540, int32_t, block_k);
  FIELD(ig_attention, 544, ig_tensor, sink);
  FIELD(ig_attention, 624, ig_tensor, bias);
  FIELD(ig_attention, 704, ig_tensor, alibi);
  FIELD(ig_attention, 784, ig_tensor, cu_seqlens_q);
  FIELD(ig_attention, 864, ig_tensor, cu_seqlens_k);
  FIELD(ig_attention, 944, int64_t, max_seqlen_q);
  FIELD(ig_attention, 952, int64_t, max_seqlen_k);
  FIELD(ig_attention, 960, ig_tensor, seqlens_q);
  FIELD(ig_attention, 1040, ig_tensor, seqlens_k);
  FIELD(ig_attention, 1120, double, dropout);
  FIELD(ig_attention, 1128, uint64_t, seed);
  FIELD(ig_attention, 1136, uint64_t, offset);
  FIELD(ig_attention, 1144, ig_tensor, rng);
  FIELD(ig_attention, 1224, int64_t, batch_start);
  FIELD(ig_attention, 1232, int64_t, head_start);
  FIELD(ig_attention, 1240, int64_t, q_start);
  FIELD(ig_attention, 1248, int64_t, k_start);
  FIELD(ig_attention, 1256, int32_t, kv_splits);
  FIELD(ig_attention, 1264, ig_tensor, max_logit);
  FIELD(ig_attention, 1344, ig_tensor, lse_low);
  FIELD(ig_attention, 1424, ig_tensor, page_table);
  FIELD(ig_attention, 1504, ig_tensor, left_pad_q);
  FIELD(ig_attention, 1584, ig_tensor, left_pad_k);
  FIELD(ig_attention, 1664, ig_tensor, key_ranges);
  FIELD(ig_attention, 1744, ig_tensor, key_ids);
  FIELD(ig_attention, 1824, ig_tensor, key_weights);
  cr_expect_eq(sizeof(ig_attention), 1904);
}

Test(binary_interface, ig_attention_grads_keeps_its_layout) {
  FIELD(ig_attention_grads, 0, size_t, size);
  FIELD(ig_attention_grads, 8, bool, accumulate);
  FIELD(ig_attention_grads, 16, ig_tensor, d_o);
  FIELD(ig_attention_grads, 96, ig_tensor, d_lse);
  FIELD(ig_attention_grads, 176, ig_tensor, dq);
  FIELD(ig_attention_grads, 256, ig_tensor, dk);
  FIELD(ig_attention_grads, 336, ig_tensor, dv);
  FIELD(ig_attention_grads, 416, ig_tensor, d_sink);
  FIELD(ig_attention_grads, 496, ig_tensor, d_bias);
  cr_expect_eq(sizeof(ig_attention_grads), 576);
}

Test(binary_interface, ig_merge_keeps_its_layout) {
  FIELD(ig_merge, 0, size_t, size);
  FIELD(ig_merge, 8, ig_tensor, o_a);
  FIELD(ig_merge, 88, ig_tensor, lse_a);
  FIELD(ig_merge, 168, ig_tensor, o_b);
  FIELD(ig_merge, 248, ig_tensor, lse_b);
  FIELD(ig_merge, 328, ig_tensor, o);
  FIELD(ig_merge, 408, ig_tensor, lse);
  FIELD(ig_merge, 488, ig_tensor, lse_low_a);
  FIELD(ig_merge, 568, ig_tensor, lse_low_b);
  FIELD(ig_merge, 648, ig_tensor, lse_low);
  cr_expect_eq(sizeof(ig_merge), 728);
}

Test(binary_interface, ig_rows_keeps_its_layout) {
  FIELD(ig_rows, 0, size_t, size);
  FIELD(ig_rows, 8, ig_tensor, table);
  FIELD(ig_rows, 88, ig_tensor, ids);
  FIELD(ig_rows, 168, ig_tensor, values);
  FIELD(ig_rows, 248, ig_tensor, weights);
  FIELD(ig_rows, 328, bool, has_padding_id);
  FIELD(ig_rows, 329, bool, mean);
  FIELD(ig_rows, 330, bool, overwrite);
  FIELD(ig_rows, 336, int64_t, padding_id);
  FIELD(ig_rows, 344, bool, stochastic_rounding);
  FIELD(ig_rows, 352, uint64_t, seed);
  FIELD(ig_rows, 360, uint64_t, offset);
  FIELD(ig_rows, 368, ig_tensor, rng);
  FIELD(ig_rows, 448, bool, bag_mean);
  FIELD(ig_rows, 456, ig_tensor, offsets);
  cr_expect_eq(sizeof(ig_rows), 536);
}

Test(binary_interface, ig_canvas_keeps_its_layout) {
  FIELD(ig_canvas, 0, size_t, size);
  FIELD(ig_canvas, 8, int64_t[3], extent);
  FIELD(ig_canvas, 32, int64_t[3], tile);
  FIELD(ig_canvas, 56, int64_t, text_tokens);
  cr_expect_eq(sizeof(ig_canvas), 64);
}

Test(binary_interface, ig_sliding_tile_sizes_keeps_its_layout) {
  FIELD(ig_sliding_tile_sizes, 0, int32_t, tokens);
  FIELD(ig_sliding_tile_sizes, 4, int32_t, blocks);
  FIELD(ig_sliding_tile_sizes, 8, int32_t, block);
  cr_expect_eq(sizeof(ig_sliding_tile_sizes), 12);
}

Test(binary_interface, constants_keep_their_values) {
  cr_expect_eq(IG_OK, 0);
  cr_expect_eq(IG_INVALID_ARGUMENT, 1);
  cr_expect_eq(IG_UNSUPPORTED, 2);
  cr_expect_eq(IG_WORKSPACE_TOO_SMALL, 3);
  cr_expect_eq(IG_NO_DEVICE, 4);
  cr_expect_eq(IG_CUDA_ERROR, 5);
  cr_expect_eq(IG_FAULT_BAD_ID, 1);
  cr_expect_eq(IG_FAULT_BAD_LENGTH, 2);
  cr_expect_eq(IG_FAULT_LARGE_LSE, 4);
  cr_expect_eq(IG_F32, 1);
  cr_expect_eq(IG_F16, 2);
  cr_expect_eq(IG_BF16, 3);
  cr_expect_eq(IG_F64, 4);
  cr_expect_eq(IG_I32, 5);
  cr_expect_eq(IG_I64, 6);
  cr_expect_eq(IG_U8, 7);
  cr_expect_eq(IG_CUDA, 0);
  cr_expect_eq(IG_CPU, 1);
  cr_expect_eq(IG_CUDA_PORTABLE, 2);
  cr_expect_eq(IG_MASK_NONE, 0);
  cr_expect_eq(IG_MASK_CAUSAL, 1);
  cr_expect_eq(IG_MASK_WINDOW, 2);
  cr_expect_eq(IG_ALIGN_BOTTOM_RIGHT, 0);
  cr_expect_eq(IG_ALIGN_TOP_LEFT, 1);
}

Test(binary_interface, functions_keep_their_types) {
  typedef const ig_context *context;
  typedef const ig_attention *attention;
  typedef const ig_attention_grads *grads;
  FUNCTION(int, ig_version, void);
  FUNCTION(const char *, ig_status_name, ig_status);
  FUNCTION(const char *, ig_last_error, void);
  FUNCTION(const char *, ig_last_kernels, void);
  FUNCTION(ig_tensor, ig_tensor1, const void *, ig_dtype, int64_t);
  FUNCTION(ig_tensor, ig_tensor2, const void *, ig_dtype, int64_t, int64_t);
  FUNCTION(ig_tensor, ig_tensor3, const void *, ig_dtype, int64_t, int64_t, int64_t);
  FUNCTION(ig_tensor, ig_tensor4, const void *, ig_dtype, int64_t, int64_t, int64_t, int64_t);
  FUNCTION(ig_status, ig_preload, void);
  FUNCTION(ig_status, ig_attention_forward_workspace, context, attention, size_t *);
  FUNCTION(ig_status, ig_attention_backward_workspace, context, attention, grads, size_t *);
  FUNCTION(ig_status, ig_attention_forward, context, attention);
  FUNCTION(ig_status, ig_attention_backward, context, attention, grads);
  FUNCTION(ig_status, ig_attention_dropout_mask, context, attention, const ig_tensor *);
  FUNCTION(ig_status, ig_attention_merge, context, const ig_merge *);
  FUNCTION(ig_status, ig_gather, context, const ig_rows *);
  FUNCTION(ig_status, ig_gather_workspace, context, const ig_rows *, size_t *);
  FUNCTION(ig_status, ig_gather_dot, context, const ig_rows *, const ig_tensor *);
  FUNCTION(ig_status, ig_scatter_add_workspace, context, const ig_rows *, size_t *);
  FUNCTION(ig_status, ig_scatter_add, context, const ig_rows *);
  FUNCTION(ig_status, ig_document_ranges, const ig_tensor *, bool, const ig_tensor *);
  FUNCTION(ig_status, ig_prefix_lm_ranges, const ig_tensor *, const ig_tensor *, const ig_tensor *);
  FUNCTION(ig_status, ig_tree_ranges, const ig_tensor *, const ig_tensor *, const ig_tensor *);
  FUNCTION(ig_status, ig_sliding_tile_shape, const ig_canvas *, ig_sliding_tile_sizes *);
  FUNCTION(ig_status, ig_sliding_tile_mask, const ig_canvas *, const ig_tensor *,
           const ig_tensor *);
  FUNCTION(ig_status, ig_sliding_tile_order, const ig_canvas *, const ig_tensor *,
           const ig_tensor *);
}
