#include "checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "message.h"
#include "metadata.h"
#include "same_file.h"
#include "support/hash.h"

#define FORMAT "isograd-train"
enum { FORMAT_VERSION = 1, CHUNK_BYTES = 1 << 20 };
enum { GROUPS = 3 }; /* of tensors: the weights, and then Adam's two moments */

/* ---- Tensors ---- */

typedef struct {
  train_tensor *at;
  size_t count;
} tensor_list;

static void add_tensor(tensor_list *list, const char *prefix, const char *name, void *array,
                       train_matrix matrix) {
  train_tensor *tensor = &list->at[list->count++];
  *tensor = (train_tensor){.rows = matrix.rows,
                           .columns = matrix.columns,
                           .data = train_element(array, IG_F32, matrix.offset)};
  (void)snprintf(tensor->name, sizeof tensor->name, "%s.%s", prefix, name);
}

static void add_array(tensor_list *list, const char *group, void *array, const train_model *model) {
  add_tensor(list, group, "embedding", array, model->embedding);
  for (int i = 0; i < model->sizes.layers; i++) {
    const train_layer *layer = &model->layers[i];
    char prefix[40];
    (void)snprintf(prefix, sizeof prefix, "%s.layers.%d", group, i);
    add_tensor(list, prefix, "qkv", array, layer->to_qkv);
    add_tensor(list, prefix, "attention_out", array, layer->from_heads);
    add_tensor(list, prefix, "mlp_up", array, layer->up);
    add_tensor(list, prefix, "mlp_down", array, layer->down);
  }
  add_tensor(list, group, "output", array, model->to_logits);
  if (model->sizes.sinks) add_tensor(list, group, "sinks", array, model->sinks);
}

static tensor_list list_tensors(const train_model *model) {
  tensor_list list = {
      train_calloc(GROUPS * (4 * (size_t)model->sizes.layers + 3), sizeof *list.at)};
  add_array(&list, "model", model->master, model);
  add_array(&list, "adam_mean", model->mean, model);
  add_array(&list, "adam_variance", model->variance, model);
  return list;
}

static uint64_t hash_tensors(const train_ops *ops, tensor_list list) {
  uint64_t hash = IGH_HASH_START;
  for (size_t i = 0; i < list.count; i++) {
    hash = train_hash_buffer(ops, hash, list.at[i].data, train_tensor_bytes(&list.at[i]));
  }
  return hash;
}

static size_t chunk_at(const train_tensor *tensor, size_t at) {
  const size_t left = train_tensor_bytes(tensor) - at;
  return left < CHUNK_BYTES ? left : CHUNK_BYTES;
}

/* ---- Saving ---- */

static bool is_ours(const train_safetensors *file) {
  return strcmp(train_get(file->metadata, "format"), FORMAT) == 0;
}

static void refuse_other_kind(const char *path) {
  train_fail("%s exists and is not a checkpoint; give --save another file name", path);
}

void train_checkpoint_claim(train_place *place, const char *path, bool overwrite, FILE *resumed) {
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) refuse_other_kind(path);
  /* Until the claim, another run may still change the file. */
  train_place_claim(place, path);
  if (stat(path, &status) == 0 && status.st_size > 0) {
    train_safetensors old;
    if (train_safetensors_open(&old, path) || !is_ours(&old)) refuse_other_kind(path);
    if (!overwrite && !(resumed && train_is_open_as(path, fileno(resumed)))) {
      train_fail(
          "%s already holds a run, at step %s of %s; continue it with --resume, or give "
          "--overwrite",
          path, train_get(old.metadata, "step"), train_get(old.metadata, "steps"));
    }
    train_safetensors_close(&old);
  }
  train_replacement trial;
  train_replacement_begin(&trial, place);
  train_replacement_cancel(&trial);
}

void train_checkpoint_save(train_place *place, json_t *run, const train_model *model,
                           train_progress progress) {
  const tensor_list list = list_tensors(model);
  json_t *metadata = json_pack("{s:s}", "format", FORMAT);
  train_put_number(metadata, "format_version", FORMAT_VERSION);
  json_object_update(metadata, run);
  train_put_number(metadata, "step", (uint64_t)progress.step);
  train_put_number(metadata, "loss_steps", (uint64_t)progress.loss_steps);
  train_put_real(metadata, "loss_sum", progress.loss_sum);
  train_put_hash(metadata, "tensor_hash", hash_tensors(model->ops, list));
  train_put_hash(metadata, "checksum", train_metadata_checksum(metadata));

  char *chunk = train_calloc(CHUNK_BYTES, 1);
  train_replacement out;
  train_replacement_begin(&out, place);
  train_safetensors_begin(&out, metadata, list.at, list.count);
  for (const train_tensor *tensor = list.at; tensor < list.at + list.count; tensor++) {
    for (size_t at = 0; at < train_tensor_bytes(tensor); at += CHUNK_BYTES) {
      model->ops->download(chunk, (char *)tensor->data + at, chunk_at(tensor, at));
      train_replacement_write(&out, chunk, chunk_at(tensor, at));
    }
  }
  train_replacement_commit(&out);
  free(chunk);
  json_decref(metadata);
  free(list.at);
}

/* ---- Loading ---- */

static bool stores_hash(const train_safetensors *file, const char *key, uint64_t hash) {
  return strtoull(train_get(file->metadata, key), NULL, 16) == hash;
}

static int64_t stored_number(const train_safetensors *file, const char *key) {
  return strtoll(train_get(file->metadata, key), NULL, 10);
}

train_safetensors train_checkpoint_open(const char *path) {
  train_safetensors file;
  const char *fault = train_safetensors_open(&file, path);
  if (fault) train_fail("%s %s", path, fault);
  if (!is_ours(&file)) {
    train_fail("%s is a safetensors file, but its metadata is not that of an " FORMAT " checkpoint",
               path);
  }
  /* A later version may check itself in another way, so this comes first. */
  if (stored_number(&file, "format_version") > FORMAT_VERSION) {
    train_fail("%s has format version %s, and this release reads up to %d; use a newer isograd",
               path, train_get(file.metadata, "format_version"), FORMAT_VERSION);
  }
  if (!stores_hash(&file, "checksum", train_metadata_checksum(file.metadata))) {
    train_fail("%s is damaged or edited: its metadata does not match its checksum", path);
  }
  train_safetensors_check_length(&file);
  return file;
}

/* The hash covers every tensor, so all are read. */
static void load_tensors(const train_safetensors *checkpoint, train_model *model,
                         bool with_optimiser) {
  const tensor_list list = list_tensors(model);
  const train_tensor *unwanted = list.at + (with_optimiser ? list.count : list.count / GROUPS);
  char *chunk = train_calloc(CHUNK_BYTES, 1);
  uint64_t hash = IGH_HASH_START;
  for (const train_tensor *tensor = list.at; tensor < list.at + list.count; tensor++) {
    train_safetensors_seek(checkpoint, tensor);
    for (size_t at = 0; at < train_tensor_bytes(tensor); at += CHUNK_BYTES) {
      train_safetensors_read(checkpoint, chunk, chunk_at(tensor, at));
      hash = igh_hash(hash, chunk, chunk_at(tensor, at));
      if (tensor < unwanted)
        model->ops->upload((char *)tensor->data + at, chunk, chunk_at(tensor, at));
    }
  }
  if (json_object_size(checkpoint->header) != list.count + 1) {
    train_fail("%s is edited: it has tensors that its model does not", checkpoint->path);
  }
  if (!stores_hash(checkpoint, "tensor_hash", hash)) {
    train_fail("%s is damaged or edited: its tensors do not match their hash", checkpoint->path);
  }
  model->ops->to_narrow(model->weights, model->master, model->sinks.offset);
  free(chunk);
  free(list.at);
}

train_progress train_checkpoint_load(const train_safetensors *checkpoint, train_model *model) {
  const train_progress progress = {stored_number(checkpoint, "step"),
                                   stored_number(checkpoint, "loss_steps"),
                                   strtod(train_get(checkpoint->metadata, "loss_sum"), NULL)};
  if (progress.loss_steps < 1 || progress.loss_steps > progress.step ||
      progress.step > stored_number(checkpoint, "steps")) {
    train_fail("%s is damaged: its step is not one of its run", checkpoint->path);
  }
  load_tensors(checkpoint, model, true);
  return progress;
}

void train_checkpoint_load_weights(const train_safetensors *checkpoint, train_model *model) {
  load_tensors(checkpoint, model, false);
}
