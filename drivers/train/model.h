/* A byte-level GPT: pre-norm blocks of causal attention and a GELU MLP, with rotary positions, RMS
 * norms without gains, and no biases. model.c holds its memory; passes.c computes with it. */
#ifndef TRAIN_MODEL_H
#define TRAIN_MODEL_H

#include "ops.h"

/* A model's place in a batch that is split over ranks. All zero if it has the whole batch. */
typedef struct {
  int64_t before, after; /* the sequences of lower and of higher ranks */
  int64_t ranks;
} train_share;

typedef struct {
  int64_t layers, heads, width, context, batch;
  int64_t kv_heads;  /* divides heads; 0: as many */
  int64_t window;    /* the bytes that a query sees, its own included; 0: all before it */
  bool sinks;        /* a learned logit for each head of each layer */
  double dropout;    /* of attention's weights, in training */
  train_share share; /* `batch` counts this rank's sequences alone */
} train_sizes;

/* The tokens of a step, over all ranks. */
static inline int64_t train_step_tokens(train_sizes sizes) {
  return (sizes.share.before + sizes.batch + sizes.share.after) * sizes.context;
}

/* Where a [rows, columns] matrix starts in each of the model's flat parameter arrays. */
typedef struct {
  int64_t offset, rows, columns;
} train_matrix;

/* A norm's output, which is also all that its backward needs. */
typedef struct {
  void *values; /* narrow [tokens, width] */
  void *scales; /* wide [tokens] */
} train_normed;

typedef struct {
  train_matrix to_qkv, from_heads, up, down;
  train_normed attention_in, mlp_in;
  void *qkv;                /* narrow [tokens, heads + 2 kv_heads, head_dim], after the rotation */
  void *attended;           /* narrow [tokens, width] */
  void *lse;                /* wide [batch, heads, context]; packed, [heads, tokens] */
  void *hidden, *activated; /* narrow [tokens, 4 width], before and after GELU */
  void *pages;              /* narrow [pages, TRAIN_PAGE_ROWS, 2 kv_heads, head_dim]: K, then V */
} train_layer;

enum { TRAIN_PAGE_ROWS = 16 };

/* The sampler's cache holds one sequence of up to a context. Its rows are in the layers. */
typedef struct {
  int64_t pages;
  int32_t *table;    /* [pages] */
  int32_t *length;   /* [1] */
  int32_t *counting; /* [TRAIN_PAGE_ROWS]: 0, 1, 2 and so on, to copy rows by ig_gather */
} train_cache;

/* A server's table is in any order. This one is reversed, so that a test sees it followed. */
static inline int64_t train_page_at(const train_cache *cache, int64_t slot) {
  return cache->pages - 1 - slot;
}

typedef struct {
  const train_ops *ops;
  train_sizes sizes;
  uint64_t seed;
  ig_context context;
  void *memory; /* every buffer below is a part of this */

  int64_t parameter_count;
  void *master, *gradients, *mean, *variance; /* wide [parameter_count] */
  void *weights;                              /* narrow [parameter_count] */
  void *squared_norm;                         /* wide [1] */
  train_matrix embedding, to_logits;
  train_matrix sinks; /* [layers, heads or 0], last, and padded to TRAIN_COUNT_UNIT */
  train_layer *layers;
  train_cache cache;

  int32_t *inputs, *targets; /* [tokens] */
  int32_t *document_starts;  /* [documents + 1], among the batch's tokens */
  int32_t *positions;        /* [tokens], within each one's document */
  int64_t documents;         /* 0: the batch is not packed */
  int64_t batch_start;       /* the sequences, or the documents, of lower ranks */
  int64_t step;              /* of the batch; with the seed, it chooses what dropout drops */
  void *angles;              /* wide [context, head_dim] */
  train_normed final;
  void *logits, *d_logits; /* wide and narrow [tokens, 256] */
  void *losses;            /* wide [tokens] */

  /* Shared by the layers. In the backward, residual and branch hold their own gradients. */
  void *residual; /* wide [tokens, width] */
  void *branch;   /* narrow [tokens, width]: what a half of a layer adds to the residual */
  void *d_normed, *d_attended, *d_qkv, *d_hidden; /* narrow, shaped like their namesakes */
} train_model;

/* The same seed gives the same f32 weights on every backend. Fails if the sizes do not fit, or if
 * the backend refuses them. */
train_model *train_model_new(const train_ops *ops, train_sizes sizes, uint64_t seed);
void train_model_free(train_model *model);
/* FNV-1a of the master weights' bytes. */
uint64_t train_model_hash(const train_model *model);
/* Continues `hash` over bytes in the backend's memory. */
uint64_t train_hash_buffer(const train_ops *ops, uint64_t hash, const void *buffer, size_t bytes);

/* The gradients are padded with zeros, to a slice of this many elements for each rank. */
int64_t train_gradient_slice(const train_model *model);

/* The elements that the sinks take up in each parameter array. */
int64_t train_padded_sink_count(const train_model *model);

/* The address of element `index` in an array of `dtype`. */
void *train_element(const void *array, ig_dtype dtype, int64_t index);
/* Copies between doubles on the host and an array in the backend's memory. */
void train_write(const train_ops *ops, void *to, ig_dtype dtype, const double *from, int64_t count);
void train_read(const train_ops *ops, double *to, const void *from, ig_dtype dtype, int64_t count);

/* Makes the workspace for a whole batch and the sampler, so that a refusal comes before the first
 * step. */
void train_reserve_workspace(train_model *model);
/* From `count` inputs to their logits, with no dropout. They follow the cache's first `cached`
 * tokens, and join them there. Together they are at most a context. */
void train_extend(train_model *model, int64_t cached, int64_t count);
/* From the batch's inputs to logits, with dropout. */
void train_forward(train_model *model);
/* After train_forward: the sum of the losses against targets, into a wide scalar. */
void train_loss(train_model *model, void *sum);
/* After train_loss: this rank's part of the gradients of the step's mean loss. */
void train_backward(train_model *model);
/* One step of AdamW with clipping; `step` counts from 1. */
void train_update(train_model *model, int64_t step, double rate);

#endif
