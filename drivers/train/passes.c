/* The forward pass, the hand-written backward pass and the update. Every call to isograd is here.
 */
#include <math.h>

#include "message.h"
#include "model.h"

static int64_t batch_tokens(const train_model *model) {
  return model->sizes.batch * model->sizes.context;
}

/* The tokens of a pass. Packed, they are one sequence that the model's documents divide. */
typedef struct {
  int64_t sequences, length;
  bool packed;
  double dropout;
  bool paged;     /* the keys and values are those of the cache */
  int64_t cached; /* the tokens before these */
} pass_shape;

static pass_shape training_pass(const train_model *model) {
  return (pass_shape){model->sizes.batch, model->sizes.context, model->documents > 0,
                      model->sizes.dropout};
}

static pass_shape sampling_pass(int64_t cached, int64_t count) {
  return (pass_shape){.sequences = 1, .length = count, .paged = true, .cached = cached};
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

/* `heads` heads from `first_head` on, in rows of `row_heads` heads. */
static ig_tensor heads_of(const train_model *model, const void *rows, pass_shape pass,
                          int64_t row_heads, int64_t first_head, int64_t heads) {
  const ig_dtype dtype = model->ops->narrow;
  const int64_t dim = model->sizes.width / model->sizes.heads;
  const int64_t length = pass.packed ? pass.sequences * pass.length : pass.length;
  ig_tensor tensor = ig_tensor4(train_element(rows, dtype, first_head * dim), dtype,
                                pass.packed ? 1 : pass.sequences, length, row_heads, dim);
  tensor.shape[2] = heads;
  return tensor;
}

/* Q (0), K (1) or V (2) within rows that hold all three. */
static ig_tensor qkv_part(const train_model *model, const void *qkv, int part, pass_shape pass) {
  const int64_t heads = model->sizes.heads;
  const int64_t kv_heads = model->sizes.kv_heads;
  const int64_t firsts[] = {0, heads, heads + kv_heads, heads + 2 * kv_heads};
  return heads_of(model, qkv, pass, firsts[3], firsts[part], firsts[part + 1] - firsts[part]);
}

static ig_tensor like_o(const train_model *model, const void *rows, pass_shape pass) {
  return heads_of(model, rows, pass, model->sizes.heads, 0, model->sizes.heads);
}

/* A layer's sinks in `parameters`; absent if the model has none. */
static ig_tensor sinks_of(const train_model *model, const void *parameters, int64_t layer) {
  const ig_dtype wide = model->ops->wide;
  const train_matrix sinks = model->sinks;
  if (!model->sizes.sinks) return (ig_tensor){0};
  return ig_tensor1(train_element(parameters, wide, sinks.offset + layer * sinks.columns), wide,
                    sinks.columns);
}

/* K (0) or V (1) within a layer's pages. */
static ig_tensor cached_part(const train_model *model, const train_layer *layer, int part) {
  const int64_t kv_heads = model->sizes.kv_heads;
  const pass_shape pages = {model->cache.pages, TRAIN_PAGE_ROWS};
  return heads_of(model, layer->pages, pages, 2 * kv_heads, part * kv_heads, kv_heads);
}

/* Copies the pass's keys and values into the cache, a page at a time. */
static void append_to_cache(const train_model *model, const train_layer *layer, pass_shape pass) {
  const ig_dtype dtype = model->ops->narrow;
  const int64_t stride = layer->to_qkv.rows;
  const int64_t columns = stride - model->sizes.width;
  for (int64_t done = 0; done < pass.length;) {
    const int64_t page = train_page_at(&model->cache, (pass.cached + done) / TRAIN_PAGE_ROWS);
    const int64_t row = (pass.cached + done) % TRAIN_PAGE_ROWS;
    const int64_t room = TRAIN_PAGE_ROWS - row;
    const int64_t count = pass.length - done < room ? pass.length - done : room;
    void *from = train_element(layer->qkv, dtype, done * stride + model->sizes.width);
    void *to = train_element(layer->pages, dtype, (page * TRAIN_PAGE_ROWS + row) * columns);
    const ig_rows rows = {.size = sizeof rows,
                          .table = {from, dtype, 2, {count, columns}, {stride, 1}},
                          .ids = ig_tensor1(model->cache.counting, IG_I32, count),
                          .values = ig_tensor2(to, dtype, count, columns)};
    check(ig_gather(&model->context, &rows), "a copy to the cache");
    done += count;
  }
}

static ig_attention attention_of(const train_model *model, int64_t index, pass_shape pass) {
  const train_sizes sizes = model->sizes;
  const train_layer *layer = &model->layers[index];
  const ig_tensor o = like_o(model, layer->attended, pass);
  ig_attention attention = {
      .size = sizeof(ig_attention),
      .q = qkv_part(model, layer->qkv, 0, pass),
      .k = qkv_part(model, layer->qkv, 1, pass),
      .v = qkv_part(model, layer->qkv, 2, pass),
      .o = o,
      .lse = ig_tensor3(layer->lse, model->ops->wide, o.shape[0], sizes.heads, o.shape[1]),
      .mask = sizes.window ? IG_MASK_WINDOW : IG_MASK_CAUSAL,
      .window_left = sizes.window ? sizes.window - 1 : 0,
      .sink = sinks_of(model, model->master, index),
      .dropout = pass.dropout,
      .seed = model->seed,
      .offset = (uint64_t)(model->step * sizes.layers + index),
      .batch_start = model->batch_start,
  };
  if (pass.packed) {
    attention.cu_seqlens_q = ig_tensor1(model->document_starts, IG_I32, model->documents + 1);
    attention.cu_seqlens_k = attention.cu_seqlens_q;
    attention.max_seqlen_q = attention.max_seqlen_k = pass.length;
  }
  if (pass.paged) {
    attention.k = cached_part(model, layer, 0);
    attention.v = cached_part(model, layer, 1);
    attention.page_table = ig_tensor2(model->cache.table, IG_I32, 1, model->cache.pages);
    attention.seqlens_k = ig_tensor1(model->cache.length, IG_I32, 1);
    attention.max_seqlen_k = pass.cached + pass.length;
  }
  return attention;
}

static ig_attention_grads attention_grads_of(const train_model *model, int64_t index) {
  const pass_shape pass = training_pass(model);
  return (ig_attention_grads){
      .size = sizeof(ig_attention_grads),
      .d_o = like_o(model, model->d_attended, pass),
      .dq = qkv_part(model, model->d_qkv, 0, pass),
      .dk = qkv_part(model, model->d_qkv, 1, pass),
      .dv = qkv_part(model, model->d_qkv, 2, pass),
      .d_sink = sinks_of(model, model->gradients, index),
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

static void reserve_forward(train_model *model, pass_shape pass) {
  const ig_attention attention = attention_of(model, 0, pass);
  size_t bytes = 0;
  check(ig_attention_forward_workspace(&model->context, &attention, &bytes), "attention");
  grow_workspace(model, bytes);
}

static void reserve_backward(train_model *model) {
  const ig_attention attention = attention_of(model, 0, training_pass(model));
  const ig_attention_grads grads = attention_grads_of(model, 0);
  const ig_rows rows = embedding_gradient_of(model);
  size_t bytes = 0;
  check(ig_attention_backward_workspace(&model->context, &attention, &grads, &bytes),
        "attention backward");
  grow_workspace(model, bytes);
  check(ig_scatter_add_workspace(&model->context, &rows, &bytes), "scatter-add");
  grow_workspace(model, bytes);
}

void train_reserve_workspace(train_model *model) {
  reserve_forward(model, training_pass(model));
  reserve_backward(model);
  reserve_forward(model, sampling_pass(0, model->sizes.context));
  reserve_forward(model, sampling_pass(model->sizes.context - 1, 1));
}

/* ---- Layers ---- */

/* out = in matrix^T */
static train_projection linear(const train_model *model, void *out, train_matrix matrix,
                               const void *in, int64_t tokens) {
  return (train_projection){
      .out = out,
      .in = in,
      .weights = train_element(model->weights, model->ops->narrow, matrix.offset),
      .m = tokens,
      .n = matrix.rows,
      .k = matrix.columns};
}

static void project(const train_model *model, void *out, train_matrix matrix, const void *in,
                    int64_t tokens) {
  const train_projection projection = linear(model, out, matrix, in, tokens);
  model->ops->project(&projection);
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

/* Each document starts at position zero, as in the sampler: a shift would change the roundings. */
static void rotate_q_and_k(const train_model *model, void *qkv, pass_shape pass, bool inverse) {
  const int64_t head_dim = model->sizes.width / model->sizes.heads;
  const void *angles = train_element(model->angles, model->ops->wide, pass.cached * head_dim);
  model->ops->rotate(&(train_rotation){.x = qkv,
                                       .angles = angles,
                                       .rows = pass.sequences * pass.length,
                                       .stride = model->layers->to_qkv.rows,
                                       .heads = model->sizes.heads + model->sizes.kv_heads,
                                       .head_dim = head_dim,
                                       .length = pass.length,
                                       .positions = pass.packed ? model->positions : NULL,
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

static void forward(train_model *model, pass_shape pass) {
  const int64_t tokens = pass.sequences * pass.length;
  reserve_forward(model, pass);
  const ig_rows embedding = embedding_of(model, model->master, tokens);
  check(ig_gather(&model->context, &embedding), "gather");

  for (int64_t i = 0; i < model->sizes.layers; i++) {
    const train_layer *layer = &model->layers[i];
    const ig_attention attention = attention_of(model, i, pass);
    add_norm(model, layer->attention_in, i == 0 ? NULL : model->branch, tokens);
    project(model, layer->qkv, layer->to_qkv, layer->attention_in.values, tokens);
    rotate_q_and_k(model, layer->qkv, pass, false);
    if (pass.paged) append_to_cache(model, layer, pass);
    check(ig_attention_forward(&model->context, &attention), "attention");
    project(model, model->branch, layer->from_heads, layer->attended, tokens);

    add_norm(model, layer->mlp_in, model->branch, tokens);
    project(model, layer->hidden, layer->up, layer->mlp_in.values, tokens);
    model->ops->gelu(layer->activated, layer->hidden, tokens * layer->up.rows);
    project(model, model->branch, layer->down, layer->activated, tokens);
  }

  add_norm(model, model->final, model->branch, tokens);
  train_projection logits =
      linear(model, model->logits, model->to_logits, model->final.values, tokens);
  logits.wide_out = true;
  model->ops->project(&logits);
}

void train_extend(train_model *model, int64_t cached, int64_t count) {
  const int32_t length = (int32_t)(cached + count);
  model->ops->upload(model->cache.length, &length, sizeof length);
  forward(model, sampling_pass(cached, count));
}

void train_forward(train_model *model) { forward(model, training_pass(model)); }

void train_loss(train_model *model, void *sum) {
  const int64_t tokens = batch_tokens(model);
  model->ops->cross_entropy(model->losses, model->d_logits, model->logits, model->targets, tokens,
                            train_step_tokens(model->sizes));
  model->ops->sum(sum, model->losses, tokens, false);
}

void train_backward(train_model *model) {
  const train_sizes sizes = model->sizes;
  const int64_t tokens = batch_tokens(model);
  reserve_backward(model); /* it follows the number of documents */
  project_backward(model, model->d_normed, model->to_logits, model->final.values, model->d_logits);
  add_norm_backward(model, model->final, true);

  for (int64_t i = sizes.layers - 1; i >= 0; i--) {
    const train_layer *layer = &model->layers[i];
    const ig_attention attention = attention_of(model, i, training_pass(model));
    const ig_attention_grads grads = attention_grads_of(model, i);
    project_backward(model, model->d_hidden, layer->down, layer->activated, model->branch);
    model->ops->gelu_backward(model->d_hidden, layer->hidden, tokens * layer->up.rows);
    project_backward(model, model->d_normed, layer->up, layer->mlp_in.values, model->d_hidden);
    add_norm_backward(model, layer->mlp_in, false);

    project_backward(model, model->d_attended, layer->from_heads, layer->attended, model->branch);
    check(ig_attention_backward(&model->context, &attention, &grads), "attention backward");
    rotate_q_and_k(model, model->d_qkv, training_pass(model), true);
    project_backward(model, model->d_normed, layer->to_qkv, layer->attention_in.values,
                     model->d_qkv);
    add_norm_backward(model, layer->attention_in, false);
  }

  const ig_rows embedding = embedding_gradient_of(model);
  check(ig_scatter_add(&model->context, &embedding), "scatter-add");
}

static void update(train_model *model, int64_t first, int64_t count, int64_t step, double rate,
                   double decay) {
  const ig_dtype wide = model->ops->wide;
  const double beta1 = 0.9;
  const double beta2 = 0.95;
  model->ops->adamw(
      &(train_adamw){.master = train_element(model->master, wide, first),
                     .mean = train_element(model->mean, wide, first),
                     .variance = train_element(model->variance, wide, first),
                     .weights = train_element(model->weights, model->ops->narrow, first),
                     .gradients = train_element(model->gradients, wide, first),
                     .squared_norm = model->squared_norm,
                     .count = count,
                     .rate = rate,
                     .decay = decay,
                     .beta1 = beta1,
                     .beta2 = beta2,
                     .epsilon = 1e-8,
                     .max_norm = 1,
                     .mean_correction = 1 / (1 - pow(beta1, (double)step)),
                     .variance_correction = 1 / (1 - pow(beta2, (double)step))});
}

void train_update(train_model *model, int64_t step, double rate) {
  model->ops->sum(model->squared_norm, model->gradients, model->parameter_count, true);
  update(model, 0, model->sinks.offset, step, rate, 0.1);
  /* A sink is a logit, and zero is no better a value for it than any other: no decay. */
  if (model->sizes.sinks) {
    update(model, model->sinks.offset, train_padded_sink_count(model), step, rate, 0);
  }
}
