/* The raw arguments of one public call: valid ones, damaged in a few places. */
#ifndef IGF_ARGUMENTS_H
#define IGF_ARGUMENTS_H

#include "fuzz/targets/target.h"

typedef enum {
  IGF_FORWARD,
  IGF_BACKWARD,
  IGF_DROPOUT_MASK,
  IGF_GATHER,
  IGF_SCATTER_ADD,
  IGF_MERGE,
  IGF_GATHER_DOT,
  IGF_ENTRIES
} igf_entry;

/* The pointers that calls take. */
typedef enum {
  IGF_CONTEXT,
  IGF_ATTENTION,
  IGF_GRADS,
  IGF_OUT,
  IGF_ROWS,
  IGF_PAIR,
  IGF_PARTS
} igf_part;

typedef struct {
  const char *name;
  void *fields;
  size_t bytes;
  bool taken;      /* by this entry */
  bool null;       /* the call gets NULL */
  bool dirty_tail; /* bytes past the known fields are not zero */
} igf_struct;

/* The memory of an operand and of those that alias it. */
typedef struct {
  igh_region region;
  int64_t low, high; /* its ends, in bytes from its origin */
  char *before;      /* its image before the call */
  char *uses;        /* how the call may use each byte of the image */
} igf_block;

/* A tensor that the call is given. The workspace and the fault word count as tensors too. */
typedef struct {
  const char *name;
  ig_tensor *view;
  bool written;
  int home;      /* the operand whose block of memory it lies in: itself, unless it aliases */
  int64_t shift; /* bytes from that block's origin to element 0 */
  bool null;
  bool has_memory;
} igf_operand;

enum { IGF_WORKSPACE, IGF_FAULTS, IGF_FIRST_TENSOR, IGF_MOST_OPERANDS = 31 };
enum { IGF_MOST_EXTENT = 577 }; /* of a call that is run */

/* It points into itself, so it is never copied. */
typedef struct {
  igf_entry entry;
  ig_context context;
  ig_attention attention;
  ig_attention_grads grads;
  ig_tensor out; /* the dropout mask, or the dots */
  ig_rows rows;
  ig_merge merge;
  ig_tensor workspace, faults;

  igf_struct parts[IGF_PARTS];
  igf_operand operands[IGF_MOST_OPERANDS];
  igf_block blocks[IGF_MOST_OPERANDS];
  int operand_count;
  int damageable;  /* the first so many operands; a dense call leaves out those of top-k */
  bool null_bytes; /* the query gets NULL for its result */
  int64_t workspace_surplus; /* bytes beyond what the query asks for; may be negative */
  bool valid;                /* small and undamaged */
  bool too_large;            /* to be given memory and run */
  uint64_t seed;             /* of the memory's contents */
} igf_arguments;

static inline bool igf_has_workspace(igf_entry entry) {
  return entry != IGF_DROPOUT_MASK && entry != IGF_GATHER_DOT && entry != IGF_MERGE;
}

/* Fills zeroed arguments, all but the pointers to memory and the workspace's size. */
void igf_draw_arguments(igf_input *input, igf_arguments *arguments);
/* Whether an address in one of the structs belongs to an ig_tensor. */
bool igf_is_in_tensor(const igf_arguments *arguments, const void *address);

/* Gives every operand memory for just its elements, unless it is too large. */
void igf_give_memory(igf_arguments *arguments);
void igf_free_memory(igf_arguments *arguments);
/* Whether a tensor has a rank, a dtype and no negative extent. */
bool igf_is_well_formed(const ig_tensor *view);
bool igf_has_elements(const ig_tensor *view);
/* Whether a byte of an output is also one of another element. */
bool igf_outputs_overlap(const igf_arguments *arguments);
/* Waits for the call. The first block with a byte changed, outputs aside if `accepted`, or NULL. */
const char *igf_find_damage(const igf_arguments *arguments, bool accepted);

#endif
