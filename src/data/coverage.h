/* Which rows the ranks see in a run. Ranks that share a split model count as one. */
#ifndef YK_DATA_COVERAGE_H
#define YK_DATA_COVERAGE_H

#include "data/order.h"

/* Adds "rows_seen" to `plan`: how many rows no replica, one replica and several get in `steps`. */
int yk_count_coverage(yk_order *order, int64_t steps, json_t *plan);

/* Writes each draw of those steps as a line of JSON. A replica has `stages` ranks, and goes by the
 * first of them. */
int yk_write_order(yk_order *order, int64_t steps, int stages, const char *path);

#endif
