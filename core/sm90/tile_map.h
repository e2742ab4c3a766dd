/* TMA descriptors for the [batch, row, head, dim] tensors of attention. */
#ifndef IG_CORE_SM90_TILE_MAP_H
#define IG_CORE_SM90_TILE_MAP_H

#include "core/plan/plan.h"

/* A map in which a box stops at the end of its own sequence, wherever that lies in the tensor.
 * The row axis appears twice: axis 1 holds `longest` + 1 rows, of which a sequence takes the last,
 * and axis 3 shifts those so that they end where the sequence does. Rows::corner
 * (core/attention/sequence.cuh) gives the coordinates. The base then lies before the tensor, which
 * NVIDIA does not document, so ig_device_open asks the driver whether it takes such maps. */
ig_status ig_map_rows(const ig_tensor *tensor, int longest, int box_rows, ig_tile_map *map);

/* The same with a box that takes those rows of each of `box_heads` heads, one head after another.
 */
ig_status ig_map_heads(const ig_tensor *tensor, int longest, int box_rows, int box_heads,
                       ig_tile_map *map);

/* The rows of a box of K or V: a whole tile, or as many as always lie in one page. */
int ig_key_box_rows(const ig_attention_problem *problem, int tile_rows);

/* The map of K or V. In a paged cache each page stands for a sequence. */
ig_status ig_map_keys(const ig_attention_plan *plan, const ig_tensor *tensor, int tile_rows,
                      ig_tile_map *map);

/* A map of the tensor as it is. Its axes are the last, the rows, the heads, one of extent 1, and
 * the batch. The tensor is not empty. */
ig_status ig_map_whole(const ig_tensor *tensor, int box_rows, ig_tile_map *map);

#endif
