/* The model's memory: its layout, first values and hash. */
#include "model.h"

#include <math.h>
#include <stdlib.h>

#include "message.h"
#include "support/element.h"
#include "support/hash.h"
#include "support/random.h"

enum { ALIGNMENT = 256, CHUNK = 1 << 16 };

void *train_element(const void *array, ig_dtype dtype, int64_t index) {
  return (char *)array + (size_t)index * igh_dtype_bytes(dtype);
}

void train_write(const train_ops *ops, void *to, ig_dtype dtype, const double *from,
                 int64_t count) {
  void *host = train_calloc((size_t)count, igh_dtype_bytes(dtype));
  for (int64_t i = 0; i < count; i++) igh_store(dtype, host, i, from[i]);
  ops->upload(to, host, (size_t)count * igh_dtype_bytes(dtype));
  free(host);
}

void train_read(const train_ops *ops, double *to, const void *from, ig_dtype dtype, int64_t count) {
  void *host = train_calloc((size_t)count, igh_dtype_bytes(dtype));
  ops->download(host, from, (size_t)count * igh_dtype_bytes(dtype));
  for (int64_t i = 0; i < count; i++) to[i] = igh_load(dtype, host, i);
  free(host);
}

static train_matrix add_matrix(train_model *model, int64_t rows, int64_t columns) {
  const train_matrix matrix = {model->parameter_count, rows, columns};
  model->parameter_count += rows * columns;
  return matrix;
}

static void place_parameters(train_model *model) {
  const int64_t width = model->sizes.width;
  const int64_t kv_width = width / model->sizes.heads * model->sizes.kv_heads;
  model->embedding = add_matrix(model, TRAIN_VOCABULARY, width);
  for (int64_t i = 0; i < model->sizes.layers; i++) {
    train_layer *layer = &model->layers[i];
    layer->to_qkv = add_matrix(model, width + 2 * kv_width, width);
    layer->from_heads = add_matrix(model, width, width);
    layer->up = add_matrix(model, 4 * width, width);
    layer->down = add_matrix(model, width, 4 * width);
  }
  model->to_logits = add_matrix(model, TRAIN_VOCABULARY, width);
  model->sinks =
      add_matrix(model, model->sizes.layers, model->sizes.sinks ? model->sizes.heads : 0);
}

int64_t train_padded_sink_count(const train_model *model) {
  const int64_t count = model->sinks.rows * model->sinks.columns;
  return (count + TRAIN_COUNT_UNIT - 1) / TRAIN_COUNT_UNIT * TRAIN_COUNT_UNIT;
}

static int64_t rank_count(const train_model *model) {
  return model->sizes.share.ranks ? model->sizes.share.ranks : 1;
}

int64_t train_gradient_slice(const train_model *model) {
  const int64_t unit = rank_count(model) * TRAIN_COUNT_UNIT;
  return (model->parameter_count + unit - 1) / unit * TRAIN_COUNT_UNIT;
}

typedef struct {
  char *base; /* NULL only measures */
  size_t bytes;
} arena;

static void *take(arena *from, ig_dtype dtype, int64_t count) {
  void *data = from->base ? from->base + from->bytes : NULL;
  from->bytes += ((size_t)count * igh_dtype_bytes(dtype) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  return data;
}

static train_normed take_normed(arena *from, const train_model *model, int64_t tokens) {
  void *values = take(from, model->ops->narrow, tokens * model->sizes.width);
  return (train_normed){values, take(from, model->ops->wide, tokens)};
}

/* Points every buffer into model->memory, and returns the bytes that they need. */
static size_t place_buffers(train_model *model) {
  const train_sizes sizes = model->sizes;
  const ig_dtype narrow = model->ops->narrow;
  const ig_dtype wide = model->ops->wide;
  const int64_t tokens = sizes.batch * sizes.context;
  const int64_t parameters = model->sinks.offset + train_padded_sink_count(model);
  arena memory = {model->memory, 0};

  model->master = take(&memory, wide, parameters);
  model->gradients = take(&memory, wide, rank_count(model) * train_gradient_slice(model));
  model->mean = take(&memory, wide, parameters);
  model->variance = take(&memory, wide, parameters);
  model->weights = take(&memory, narrow, parameters);
  model->squared_norm = take(&memory, wide, 1);

  model->inputs = take(&memory, IG_I32, tokens);
  model->targets = take(&memory, IG_I32, tokens);
  model->document_starts = take(&memory, IG_I32, tokens + 1);
  model->positions = take(&memory, IG_I32, tokens);
  model->cache.table = take(&memory, IG_I32, model->cache.pages);
  model->cache.length = take(&memory, IG_I32, 1);
  model->cache.counting = take(&memory, IG_I32, TRAIN_PAGE_ROWS);
  model->angles = take(&memory, wide, sizes.context * (sizes.width / sizes.heads));
  for (int64_t i = 0; i < sizes.layers; i++) {
    train_layer *layer = &model->layers[i];
    layer->attention_in = take_normed(&memory, model, tokens);
    layer->qkv = take(&memory, narrow, tokens * layer->to_qkv.rows);
    layer->attended = take(&memory, narrow, tokens * sizes.width);
    layer->lse = take(&memory, wide, tokens * sizes.heads);
    layer->mlp_in = take_normed(&memory, model, tokens);
    layer->hidden = take(&memory, narrow, tokens * layer->up.rows);
    layer->activated = take(&memory, narrow, tokens * layer->up.rows);
    layer->pages = take(&memory, narrow,
                        model->cache.pages * TRAIN_PAGE_ROWS * (layer->to_qkv.rows - sizes.width));
  }
  model->final = take_normed(&memory, model, tokens);
  model->logits = take(&memory, wide, tokens * TRAIN_VOCABULARY);
  model->d_logits = take(&memory, narrow, tokens * TRAIN_VOCABULARY);
  model->losses = take(&memory, wide, tokens);

  model->residual = take(&memory, wide, tokens * sizes.width);
  model->branch = take(&memory, narrow, tokens * sizes.width);
  model->d_normed = take(&memory, narrow, tokens * sizes.width);
  model->d_attended = take(&memory, narrow, tokens * sizes.width);
  model->d_qkv = take(&memory, narrow, tokens * model->layers->to_qkv.rows);
  model->d_hidden = take(&memory, narrow, tokens * model->layers->up.rows);
  return memory.bytes;
}

static void draw_matrix(train_model *model, train_matrix matrix, uint64_t seed, double deviation) {
  const train_ops *ops = model->ops;
  igh_random random = igh_random_fork((igh_random){seed}, (uint64_t)matrix.offset);
  double *values = train_calloc(CHUNK, sizeof *values);
  const int64_t end = matrix.offset + matrix.rows * matrix.columns;
  for (int64_t at = matrix.offset; at < end; at += CHUNK) {
    const int64_t count = end - at < CHUNK ? end - at : CHUNK;
    for (int64_t i = 0; i < count; i++) values[i] = (float)(deviation * igh_random_normal(&random));
    train_write(ops, train_element(model->master, ops->wide, at), ops->wide, values, count);
  }
  free(values);
}

/* Sinks start at zero. */
static void draw_weights(train_model *model, uint64_t seed) {
  const double deviation = 0.5 / sqrt((double)model->sizes.width);
  /* The residual is a sum of two branches a layer, and should not grow with their number. */
  const double branch_deviation = deviation / sqrt(2 * (double)model->sizes.layers);
  draw_matrix(model, model->embedding, seed, 0.25);
  for (int64_t i = 0; i < model->sizes.layers; i++) {
    draw_matrix(model, model->layers[i].to_qkv, seed, deviation);
    draw_matrix(model, model->layers[i].from_heads, seed, branch_deviation);
    draw_matrix(model, model->layers[i].up, seed, deviation);
    draw_matrix(model, model->layers[i].down, seed, branch_deviation);
  }
  draw_matrix(model, model->to_logits, seed, deviation);
  model->ops->to_narrow(model->weights, model->master, model->sinks.offset);
}

static void write_angles(train_model *model) {
  const ig_dtype wide = model->ops->wide;
  const int64_t head_dim = model->sizes.width / model->sizes.heads;
  double *row = train_calloc((size_t)head_dim, sizeof *row);
  for (int64_t position = 0; position < model->sizes.context; position++) {
    for (int64_t i = 0; i < head_dim; i += 2) {
      const double angle = (double)position * pow(10000, -(double)i / (double)head_dim);
      row[i] = cos(angle);
      row[i + 1] = sin(angle);
    }
    train_write(model->ops, train_element(model->angles, wide, position * head_dim), wide, row,
                head_dim);
  }
  free(row);
}

static void write_cache_ids(const train_model *model) {
  const train_cache *cache = &model->cache;
  int32_t *table = train_calloc((size_t)cache->pages, sizeof *table);
  for (int64_t i = 0; i < cache->pages; i++) table[i] = (int32_t)train_page_at(cache, i);
  model->ops->upload(cache->table, table, (size_t)cache->pages * sizeof *table);
  free(table);
  int32_t counting[TRAIN_PAGE_ROWS];
  for (int32_t i = 0; i < TRAIN_PAGE_ROWS; i++) counting[i] = i;
  model->ops->upload(cache->counting, counting, sizeof counting);
}

train_model *train_model_new(const train_ops *ops, train_sizes sizes, uint64_t seed) {
  train_model *model = train_calloc(1, sizeof *model);
  model->ops = ops;
  model->sizes = sizes;
  if (sizes.kv_heads == 0) model->sizes.kv_heads = sizes.heads;
  model->seed = seed;
  model->context = (ig_context){.size = sizeof(ig_context), .backend = ops->backend};
  model->layers = train_calloc((size_t)sizes.layers, sizeof *model->layers);
  model->cache.pages = (sizes.context + TRAIN_PAGE_ROWS - 1) / TRAIN_PAGE_ROWS;
  place_parameters(model);

  const size_t bytes = place_buffers(model);
  model->memory = ops->alloc(bytes);
  if (!model->memory) {
    train_fail(
        "these sizes need %.1f GiB, which does not fit in %s memory; lower --batch, "
        "--context, --layers or --width",
        (double)bytes / (1 << 30), ops->backend == IG_CPU ? "main" : "the GPU's");
  }
  place_buffers(model);
  train_reserve_workspace(model);
  draw_weights(model, seed);
  write_angles(model);
  write_cache_ids(model);
  return model;
}

void train_model_free(train_model *model) {
  model->ops->free(model->context.workspace);
  model->ops->free(model->memory);
  free(model->layers);
  free(model);
}

uint64_t train_hash_buffer(const train_ops *ops, uint64_t hash, const void *buffer, size_t bytes) {
  unsigned char chunk[CHUNK];
  for (size_t at = 0; at < bytes; at += CHUNK) {
    const size_t count = bytes - at < CHUNK ? bytes - at : CHUNK;
    ops->download(chunk, (const char *)buffer + at, count);
    hash = igh_hash(hash, chunk, count);
  }
  return hash;
}

uint64_t train_model_hash(const train_model *model) {
  const size_t bytes = (size_t)model->parameter_count * igh_dtype_bytes(model->ops->wide);
  return train_hash_buffer(model->ops, IGH_HASH_START, model->master, bytes);
}
