#include "text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "message.h"
#include "support/random.h"

#define MAX_BYTES (INT64_C(2) << 30)
/* The key of the batches' random numbers; each matrix uses its offset. */
#define BATCH_KEY UINT64_MAX

/* From built_in_text.S. */
extern const unsigned char train_built_in_text[];
extern const int64_t train_built_in_length;

static void check_length(const char *path, int64_t length) {
  if (length > MAX_BYTES) train_fail("%s is over the limit of 2 GiB", path);
}

/* Reads to the end, since a pipe has no size. */
static train_text read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  struct stat status;
  if (!file || fstat(fileno(file), &status) != 0) {
    train_fail("cannot read %s: %s", path, strerror(errno));
  }
  check_length(path, status.st_size);

  unsigned char *bytes = NULL;
  int64_t length = 0;
  for (int64_t capacity = status.st_size + BUFSIZ; !feof(file); capacity *= 2) {
    if (capacity > MAX_BYTES) capacity = MAX_BYTES + 1;
    unsigned char *grown = realloc(bytes, (size_t)capacity);
    if (!grown) train_fail("%s does not fit in memory", path);
    bytes = grown;
    length += (int64_t)fread(bytes + length, 1, (size_t)(capacity - length), file);
    if (ferror(file)) train_fail("cannot read %s: %s", path, strerror(errno));
    check_length(path, length);
  }
  (void)fclose(file);
  return (train_text){path, bytes, length, bytes};
}

train_text train_text_read(const char *path, int64_t context) {
  const train_text built_in = {"Newton's Opticks", train_built_in_text, train_built_in_length,
                               NULL};
  const train_text text = path ? read_file(path) : built_in;
  if (text.length == 0) train_fail("%s is empty", text.name);
  if (text.length <= context) {
    train_fail("%s is too short: --context %" PRId64 " needs %" PRId64
               " bytes, and it has %" PRId64,
               text.name, context, context + 1, text.length);
  }
  return text;
}

void train_text_divide(train_text *text, const char *delimiter) {
  train_splitter splitter = {.delimiter = delimiter};
  text->delimiter = delimiter;
  text->starts = train_calloc((size_t)text->length / 8 + 1, 1);
  text->documents = 1;
  for (int64_t at = 0; at < text->length; at++) {
    if (!train_starts_document(&splitter, text->bytes, at)) continue;
    text->starts[at / 8] |= (uint8_t)(1 << at % 8);
    text->documents++;
  }
  if (text->documents > 1) return;
  if (delimiter)
    train_fail("%s is one document: no --delimiter '%s' divides it", text->name, delimiter);
  train_fail("%s is one document: no blank line divides it; give --delimiter, or drop --documents",
             text->name);
}

void train_text_free(train_text text) {
  free(text.starts);
  free(text.owned);
}

static bool starts_document(train_text text, int64_t at) {
  return text.starts[at / 8] >> at % 8 & 1;
}

double train_bigram_entropy(train_text text) {
  int64_t(*pairs)[TRAIN_VOCABULARY] = train_calloc(TRAIN_VOCABULARY, sizeof *pairs);
  for (int64_t i = 1; i < text.length; i++) pairs[text.bytes[i - 1]][text.bytes[i]]++;
  double total = 0;
  for (int first = 0; first < TRAIN_VOCABULARY; first++) {
    int64_t seen = 0;
    for (int next = 0; next < TRAIN_VOCABULARY; next++) seen += pairs[first][next];
    for (int next = 0; next < TRAIN_VOCABULARY; next++) {
      const double count = (double)pairs[first][next];
      if (count > 0) total += count * log((double)seen / count);
    }
  }
  free(pairs);
  return total / (double)(text.length - 1);
}

/* Where the next sequence starts. */
static int64_t draw_place(igh_random *random, train_text text, int64_t context) {
  return igh_random_between(random, 0, text.length - context - 1);
}

/* Draws the sequences of lower ranks. Returns how many the library would count in them: packed,
 * each document is one. */
static int64_t skip_sequences(igh_random *random, train_text text, train_sizes sizes) {
  int64_t count = sizes.share.before;
  for (int64_t row = 0; row < sizes.share.before; row++) {
    const int64_t first = draw_place(random, text, sizes.context);
    if (!text.documents) continue;
    for (int64_t i = 1; i < sizes.context; i++) count += starts_document(text, first + i);
  }
  return count;
}

void train_load_batch(train_model *model, train_text text, uint64_t seed, int64_t step) {
  const int64_t context = model->sizes.context;
  const int64_t tokens = model->sizes.batch * context;
  igh_random random =
      igh_random_fork(igh_random_fork((igh_random){seed}, BATCH_KEY), (uint64_t)step);
  int32_t *inputs = train_calloc(4 * (size_t)tokens + 1, sizeof *inputs);
  int32_t *targets = inputs + tokens;
  int32_t *positions = targets + tokens;
  int32_t *starts = positions + tokens;
  model->step = step;
  model->documents = 0;
  model->batch_start = skip_sequences(&random, text, model->sizes);
  for (int64_t row = 0; row < tokens; row += context) {
    const int64_t first = draw_place(&random, text, context);
    for (int64_t i = 0; i < context; i++) {
      inputs[row + i] = text.bytes[first + i];
      targets[row + i] = text.bytes[first + i + 1];
      if (text.documents && (i == 0 || starts_document(text, first + i))) {
        starts[model->documents++] = (int32_t)(row + i);
      }
      if (text.documents) positions[row + i] = (int32_t)(row + i) - starts[model->documents - 1];
    }
  }
  if (model->documents) {
    starts[model->documents] = (int32_t)tokens;
    model->ops->upload(model->document_starts, starts,
                       (size_t)(model->documents + 1) * sizeof *starts);
    model->ops->upload(model->positions, positions, (size_t)tokens * sizeof *positions);
  }
  model->ops->upload(model->inputs, inputs, (size_t)tokens * sizeof *inputs);
  model->ops->upload(model->targets, targets, (size_t)tokens * sizeof *targets);
  free(inputs);
}
