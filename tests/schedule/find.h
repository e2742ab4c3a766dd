/* The kernels' own WorkFinder, for a test in C. */
#ifndef IGT_SCHEDULE_FIND_H
#define IGT_SCHEDULE_FIND_H

#include "core/attention/schedule.h"

#ifdef __cplusplus
extern "C" {
#endif

/* False once the work has run out. */
bool igt_find_work_in_parts(const ig_work_order *order, uint32_t parts, uint32_t part_items,
                            uint32_t ticket, int *head_set, int *tile);

bool igt_find_work(const ig_work_order *order, uint32_t ticket, int *head_set, int *tile);

#ifdef __cplusplus
}
#endif
#endif
