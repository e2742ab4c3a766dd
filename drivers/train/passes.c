/* The forward pass, the hand-written backward pass and the update. Every call to isograd is here.
 */
#include <math.h>

#include "message.h"
#include "model.h"

static int64_t batch_tokens(const train_model *model) {
  return model->sizes.batch * model->sizes.context;
}

/* ---- Calls to isograd ---- */

static void check(ig_status status, const char *what) {
  if (status == IG_OK) return;
  train_fail("%s: %s%s", what, ig_last_error(),
             status == IG_UNSUPPORTED ? "; try other sizes, or --backend cpu" : "");
}

static void grow_workspace(train_model *model, size_t bytes) {
  if (bytes <= model->context.workspace_bytes) return;
  model->ops->free(model->context.workspace);
  model->context.workspace = model->ops->alloc(bytes);
  model->context.workspace_bytes = bytes;
  if (!model->context.workspace) {
    train_fail("a workspace of %zu bytes does not fit in memory; lower --batch or --context",
               bytes);
  }
}

/* Q (0), K (1) or V (2) within rows that hold all three. */
static ig_tensor qkv_part(const train_model *model, const void *qkv, int part, int64_t sequences,
                          int64_t length) {
  const train_sizes sizes = model->sizes;
  const ig_dtype dtype = model->ops->narrow;
  ig_tensor tensor = ig_tensor4(train_element(qkv, dtype, part * sizes.width), dtype, sequences,
                                length, sizes.heads, sizes.width / sizes.heads);
  tensor.strides[1] = model->layers->to_qkv.rows;
  tensor.strides[0] = length * tensor.strides[1];
  return tensor;
}

static ig_attention attention_of(const train_model *model, const train_layer *layer,
                                 int64_t sequences, int64_t length) {
  const int64_t heads = model->sizes.heads;
  return (ig_attention){
      .size = sizeof(ig_attention),
      .q = qkv_part(model, layer->qkv, 0, sequences, length),
      .k = qkv_part(model, layer->qkv, 1, sequences, length),
      .v = qkv_part(model, layer->qkv, 2, sequences, length),
      .o = ig_tensor4(layer->attended, model->ops->narrow, sequences, length, heads,
                      model->sizes.width / heads),
      .lse = ig_tensor3(layer->lse, model->ops->wide, sequences, heads, length),
      .mask = IG_MASK_CAUSAL,
  };
}

static ig_attention_grads attention_grads_of(const train_model *model) {
  const train_sizes sizes = model->sizes;
  return (ig_attention_grads){
      .size = sizeof(ig_attention_grads),
      .d_o = ig_tensor4(model->d_attended, model->ops->narrow, sizes.batch, sizes.context,
                        sizes.heads, sizes.width / sizes.heads),
      .dq = qkv_part(model, model->d_qkv, 0, sizes.batch, sizes.context),
      .dk = qkv_part(model, model->d_qkv, 1, sizes.batch, sizes.context),
      .dv = qkv_part(model, model->d_qkv, 2, sizes.batch, sizes.context),
  };
}

/* The embedding's rows in `parameters`, paired with the residual's rows by the input bytes. */
static ig_rows embedding_of(const train_model *model, const void *parameters, int64_t tokens) {
  const ig_dtype wide = model->ops->wide;
  const train_matrix table = model->embedding;
  return (ig_rows){
      .size = sizeof(ig_rows),
      .table = ig_tensor2(train_element(parameters, wide, table.offset), wide, table.rows,
                          table.columns),
      .ids = ig_tensor1(model->inputs, IG_I32, tokens),
      .values = ig_tensor2(model->residual, wide, tokens, table.columns),
  };
}

static ig_rows embedding_gradient_of(const train_model *model) {
  ig_rows rows = embedding_of(model, model->gradients, batch_tokens(model));
  rows.overwrite = true;
  return rows;
}

static void reserve_forward(train_model *model, int64_t sequences, int64_t length) {
  const ig_attention attention = attention_of(model, model->layers, sequences, length);
  size_t bytes = 0;
  check(ig_attention_forward_workspace(&model->context, &attention, &bytes), "attention");
  grow_workspace(model, bytes);
}

void train_reserve_workspace(train_model *model) {
  const train_sizes sizes = model->sizes;
  const ig_attention attention = attention_of(model, model->layers, sizes.batch, sizes.context);
  const ig_attention_grads grads = attention_grads_of(model);
  const ig_rows rows = embedding_gradient_of(model);
  size_t bytes = 0;
  reserve_forward(model, sizes.batch, sizes.context);
  check(ig_attention_backward_workspace(&model->context, &attention, &grads, &bytes),
        "attention backward");
  grow_workspace(model, bytes);
  check(ig_scatter_add_workspace(&model->context, &rows, &bytes), "scatter-add");
  grow_workspace(model, bytes);
}

/* ---- Layers ---- */

/* out = in matrix^T */
static train_product linear(const train_model *model, void *out, train_matrix matrix,
                            const void *in, int64_t tokens) {
  return (train_product){.out = out,
                         .a = in,
                         .b = train_element(model->weights, model->ops->narrow, matrix.offset),
                         .m = tokens,
                         .n = matrix.rows,
                         .k = matrix.columns,
                         .transpose_b = true};
}

static void project(const train_model *model, void *out, train_matrix matrix, const void *in,
                    int64_t tokens) {
  const train_product product = linear(model, out, matrix, in, tokens);
  model->ops->multiply(&product);
}

/* d_in = d_out matrix, and the matrix's gradient is d_out^T in. */
static void project_backward(const train_model *model, void *d_in, train_matrix matrix,
                             const void *in, const void *d_out) {
  const train_ops *ops = model->ops;
  ops->multiply(&(train_product){.out = train_element(model->gradients, ops->wide, matrix.offset),
                                 .a = d_out,
                                 .b = in,
                                 .m = matrix.rows,
                                 .n = matrix.columns,
                                 .k = batch_tokens(model),
                                 .transpose_a = true,
                                 .wide_out = true});
  ops->multiply(&(train_product){.out = d_in,
                                 .a = d_out,
                                 .b = train_element(model->weights, ops->narrow, matrix.offset),
                                 .m = batch_tokens(model),
                                 .n = matrix.columns,
                                 .k = matrix.rows});
}

static void rotate_q_and_k(const train_model *model, void *qkv, int64_t tokens, int64_t length,
                           bool inverse) {
  model->ops->rotate(&(train_rotation){.x = qkv,
                                       .angles = model->angles,
                                       .rows = tokens,
                                       .stride = model->layers->to_qkv.rows,
                                       .heads = 2 * model->sizes.heads,
                                       .head_dim = model->sizes.width / model->sizes.heads,
                                       .length = length,
                                       .inverse = inverse});
}

static void add_norm(const train_model *model, train_normed out, const void *branch,
                     int64_t tokens) {
  model->ops->add_norm(out.values, out.scales, model->residual, branch, tokens, model->sizes.width);
}

static void add_norm_backward(const train_model *model, train_normed out, bool first) {
  model->ops->add_norm_backward(model->residual, model->branch, model->d_normed, out.values,
                                out.scales, batch_tokens(model), model->sizes.width, first);
}

/* ---- Passes ---- */

void train_forward(train_model *model, int64_t sequences, int64_t length) {
  const int64_t tokens = sequences * length;
  reserve_forward(model, sequences, length);
  const ig_rows embedding = embedding_of(model, model->master, tokens);
  check(ig_gather(&model->context, &embedding), "gather");

  for (int64_t i = 0; i < model->sizes.layers; i++) {
    const train_layer *layer = &model->layers[i];
    const ig_attention attention = attention_of(model, layer, sequences, length);
    add_norm(model, layer->attention_in, i == 0 ? NULL : model->branch, tokens);
    project(model, layer->qkv, layer->to_qkv, layer->attention_in.values, tokens);
    rotate_q_and_k(model, layer->qkv, tokens, length, false);
    check(ig_attention_forward(&model->context, &attention), "attention");
    project(model, model->branch, layer->from_heads, layer->attended, tokens);

    add_norm(model, layer->mlp_in, model->branch, tokens);
    project(model, layer->hidden, layer->up, layer->mlp_in.values, tokens);
    model->ops->gelu(layer->activated, layer->hidden, tokens * layer->up.rows);
    project(model, model->branch, layer->down, layer->activated, tokens);
  }

  add_norm(model, model->final, model->branch, tokens);
  train_product logits =
      linear(model, model->logits, model->to_logits, model->final.values, tokens);
  logits.wide_out = true;
  model->ops->multiply(&logits);
}

void train_loss(train_model *model, void *sum) {
  const int64_t tokens = batch_tokens(model);
  model->ops->cross_entropy(model->losses, model->d_logits, model->logits, model->targets, tokens);
  model->ops->sum(sum, model->losses, tokens, false);
}

void train_backward(train_model *model) {
  const train_sizes sizes = model->sizes;
  const int64_t tokens = batch_tokens(model);
  const ig_attention_grads grads = attention_grads_of(model);
  project_backward(model, model->d_normed, model->to_logits, model->final.values, model->d_logits);
  add_norm_backward(model, model->final, true);

  for (int64_t i = sizes.layers - 1; i >= 0; i--) {
    const train_layer *layer = &model->layers[i];
    const ig_attention attention = attention_of(model, layer, sizes.batch, sizes.context);
    project_backward(model, model->d_hidden, layer->down, layer->activated, model->branch);
    model->ops->gelu_backward(model->d_hidden, layer->hidden, tokens * layer->up.rows);
    project_backward(model, model->d_normed, layer->up, layer->mlp_in.values, model->d_hidden);
    add_norm_backward(model, layer->mlp_in, false);

    project_backward(model, model->d_attended, layer->from_heads, layer->attended, model->branch);
    check(ig_attention_backward(&model->context, &attention, &grads), "attention backward");
    rotate_q_and_k(model, model->d_qkv, tokens, sizes.context, true);
    project_backward(model, model->d_normed, layer->to_qkv, layer->attention_in.values,
                     model->d_qkv);
    add_norm_backward(model, layer->attention_in, false);
  }

  const ig_rows embedding = embedding_gradient_of(model);
  check(ig_scatter_add(&model->context, &embedding), "scatter-add");
}

void train_update(train_model *model, int64_t step, double rate) {
  const double beta1 = 0.9;
  const double beta2 = 0.95;
  model->ops->sum(model->squared_norm, model->gradients, model->parameter_count, true);
  model->ops->adamw(&(train_adamw){.master = model->master,
                                   .mean = model->mean,
                                   .variance = model->variance,
                                   .weights = model->weights,
                                   .gradients = model->gradients,
                                   .squared_norm = model->squared_norm,
                                   .count = model->parameter_count,
                                   .rate = rate,
                                   .decay = 0.1,
                                   .beta1 = beta1,
                                   .beta2 = beta2,
                                   .epsilon = 1e-8,
                                   .max_norm = 1,
                                   .mean_correction = 1 / (1 - pow(beta1, (double)step)),
                                   .variance_correction = 1 / (1 - pow(beta2, (double)step))});
}
