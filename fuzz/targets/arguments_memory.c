/* Gives damaged tensors the memory that they claim, since the library has to believe them, and
 * keeps track of it byte by byte. It shares no logic with the library's own checks. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/targets/arguments.h"
#include "support/element.h"

enum { MOST_ELEMENTS = 1 << 15, MOST_BYTES = 1 << 20, VECTOR_BYTES = 16 };
enum { READ = 1, WRITTEN = 2, CLASH = 4 };

/* Never mapped, and far from both ends of the address space. */
static const uintptr_t nowhere = (uintptr_t)1 << 62;

bool igf_is_well_formed(const ig_tensor *view) {
  if (view->ndim < 1 || view->ndim > 4 || view->dtype < IG_F32 || view->dtype > IG_U8) return false;
  for (int axis = 0; axis < view->ndim; axis++) {
    if (view->shape[axis] < 0) return false;
  }
  return true;
}

/* In floating point, here and below, where nothing overflows. */
static double count_elements(const ig_tensor *view) {
  if (!igf_is_well_formed(view)) return 0;
  double count = 1;
  for (int axis = 0; axis < view->ndim; axis++) count *= (double)view->shape[axis];
  return count;
}

bool igf_has_elements(const ig_tensor *view) { return count_elements(view) > 0; }

/* Stretches the operand's block over its elements. False if it is too large. */
static bool claim(igf_arguments *a, int index) {
  const igf_operand *operand = &a->operands[index];
  const ig_tensor *view = operand->view;
  const double size = (double)igh_dtype_bytes(view->dtype);
  double low = (double)operand->shift;
  double high = low + size;
  for (int axis = 0; axis < view->ndim; axis++) {
    const double reach = size * (double)view->strides[axis] * (double)(view->shape[axis] - 1);
    *(reach < 0 ? &low : &high) += reach;
  }
  if (high - low > MOST_BYTES || (index != IGF_WORKSPACE && count_elements(view) > MOST_ELEMENTS)) {
    return false;
  }
  igf_block *block = &a->blocks[operand->home];
  const bool first = block->low == block->high;
  if (first || low < (double)block->low) block->low = (int64_t)low;
  if (first || high > (double)block->high) block->high = (int64_t)high;
  return true;
}

static void open_block(igf_block *block, ig_backend backend, igh_random *random) {
  igh_region *region = &block->region;
  *region = (igh_region){.bytes = (size_t)(block->high - block->low),
                         .misalign = (size_t)block->low % VECTOR_BYTES,
                         .flush_start = igh_random_between(random, 0, 1)};
  igh_region_open(backend, region);
  const size_t bytes = igh_region_image_bytes(region);
  block->before = igh_calloc((int64_t)bytes, 1);
  block->uses = igh_calloc((int64_t)bytes, 1);
  memset(block->before, IGH_POISON, bytes);
}

/* Mostly small numbers that rise, which suit ids and lengths too; otherwise any bits. */
static void draw_element(ig_dtype dtype, int64_t index, bool any, igh_random *random, char *place) {
  uint64_t bits = igh_random_bits(random);
  if (!any) igh_store(dtype, &bits, 0, (double)(index % 7));
  memcpy(place, &bits, igh_dtype_bytes(dtype));
}

static void use_bytes(const igf_operand *operand, igf_block *block, const char *address,
                      size_t bytes) {
  char *uses = block->uses + igh_region_image_offset(&block->region, address);
  for (size_t i = 0; i < bytes; i++) {
    const int use = operand->written ? WRITTEN : READ;
    const bool clash = uses[i] && ((uses[i] | use) & WRITTEN);
    uses[i] = (char)(uses[i] | use | (clash ? CLASH : 0));
  }
}

static void place_elements(const igf_operand *operand, igf_block *block, igh_random *random) {
  const ig_tensor *view = operand->view;
  const size_t size = igh_dtype_bytes(view->dtype);
  const bool any_bits = igh_random_between(random, 0, 3) == 0;
  const int64_t count = (int64_t)count_elements(view);
  for (int64_t index = 0; index < count; index++) {
    int64_t position[4];
    igh_tensor_position(view, index, position);
    int64_t offset = 0;
    for (int axis = 0; axis < view->ndim; axis++) offset += position[axis] * view->strides[axis];
    const char *address = (char *)view->data + offset * (int64_t)size;
    use_bytes(operand, block, address, size);
    draw_element(view->dtype, index, any_bits, random,
                 block->before + igh_region_image_offset(&block->region, address));
  }
}

static void upload_block(const igf_block *block) {
  const igh_region *region = &block->region;
  igh_region_upload(region, block->before);
  igh_region_forbid(region);
  const size_t bytes = igh_region_image_bytes(region);
  for (size_t first = 0, end = 0; first < bytes; first = end + 1) {
    for (end = first; end < bytes && block->uses[end];) end++;
    if (end > first) igh_region_allow(region, igh_region_window(region, 0) + first, end - first);
  }
}

static ig_backend memory_backend(const igf_arguments *a) {
  return a->context.backend == IG_CPU ? IG_CPU : IG_CUDA;
}

/* The output that an input of a merge may be, or NULL. */
static const ig_tensor *output_of(const ig_merge *merge, const ig_tensor *input) {
  if (input == &merge->o_a || input == &merge->o_b) return &merge->o;
  if (input == &merge->lse_a || input == &merge->lse_b) return &merge->lse;
  return input == &merge->lse_low_a || input == &merge->lse_low_b ? &merge->lse_low : NULL;
}

/* A merge may work in place. Each output is listed, and so placed, before its inputs. */
static bool is_merged_in_place(const igf_arguments *a, const igf_operand *operand) {
  const ig_tensor *view = operand->view;
  const ig_tensor *output = output_of(&a->merge, view);
  const size_t bytes = (size_t)view->ndim * sizeof *view->shape;
  return output && view->data == output->data && view->dtype == output->dtype &&
         view->ndim == output->ndim && memcmp(view->shape, output->shape, bytes) == 0 &&
         memcmp(view->strides, output->strides, bytes) == 0;
}

static bool is_first_columns(const ig_tensor *part, const ig_tensor *whole) {
  if (part->ndim != 4 || whole->ndim != 4 || part->data != whole->data) return false;
  for (int axis = 0; axis < 4; axis++) {
    if (part->shape[axis] > whole->shape[axis]) return false;
    if (part->shape[axis] > 1 && part->strides[axis] != whole->strides[axis]) return false;
  }
  return part->dtype == whole->dtype;
}

/* Such a dv has no element that dk lacks. Both are listed, and so placed, after k and v. */
static bool is_summed_in_dk(const igf_arguments *a, const igf_operand *operand) {
  return operand->view == &a->grads.dv && is_first_columns(&a->attention.v, &a->attention.k) &&
         is_first_columns(&a->grads.dv, &a->grads.dk);
}

void igf_give_memory(igf_arguments *a) {
  igh_random random = {a->seed};
  for (int i = 0; i < a->operand_count; i++) {
    igf_operand *operand = &a->operands[i];
    operand->view->data = operand->null ? NULL : (void *)(nowhere + (uintptr_t)operand->shift);
    if (operand->null || !igf_has_elements(operand->view)) continue;
    operand->has_memory = claim(a, i);
    a->too_large |= !operand->has_memory;
  }
  for (int i = 0; i < a->operand_count; i++) {
    if (a->blocks[i].low < a->blocks[i].high) open_block(&a->blocks[i], memory_backend(a), &random);
  }
  for (int i = 0; i < a->operand_count; i++) {
    const igf_operand *operand = &a->operands[i];
    if (!operand->has_memory) continue;
    igf_block *block = &a->blocks[operand->home];
    operand->view->data = igh_region_data(&block->region) + (operand->shift - block->low);
    if (i == IGF_WORKSPACE) use_bytes(operand, block, a->workspace.data, a->workspace.shape[0]);
    if (i != IGF_WORKSPACE && !is_merged_in_place(a, operand) && !is_summed_in_dk(a, operand))
      place_elements(operand, block, &random);
  }
  for (int i = 0; i < a->operand_count; i++) {
    if (a->blocks[i].before) upload_block(&a->blocks[i]);
  }
}

void igf_free_memory(igf_arguments *a) {
  for (int i = 0; i < a->operand_count; i++) {
    igh_region_close(&a->blocks[i].region);
    free(a->blocks[i].before);
    free(a->blocks[i].uses);
  }
}

bool igf_outputs_overlap(const igf_arguments *a) {
  for (const igf_block *block = a->blocks; block < a->blocks + a->operand_count; block++) {
    const size_t bytes = igh_region_image_bytes(&block->region);
    for (size_t i = 0; i < bytes; i++) {
      if (block->uses[i] & CLASH) return true;
    }
  }
  return false;
}

const char *igf_find_damage(const igf_arguments *a, bool accepted) {
  const char *error = igh_memory_of(memory_backend(a))->sync();
  if (error) igf_fail(error);
  for (int i = 0; i < a->operand_count; i++) {
    const igf_block *block = &a->blocks[i];
    if (!block->before) continue;
    char *after = igh_region_download(&block->region);
    const size_t bytes = igh_region_image_bytes(&block->region);
    bool damaged = false;
    for (size_t at = 0; at < bytes; at++) {
      damaged |= after[at] != block->before[at] && !(accepted && block->uses[at] & WRITTEN);
    }
    free(after);
    if (damaged) return a->operands[i].name;
  }
  return NULL;
}
