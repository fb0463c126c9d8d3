/* Gives each replica the whole weights that ops read: after each update at ZeRO stages 1 and 2,
 * and before each section at stage 3. All replicas make the same calls in the same order. */
#ifndef YK_PARALLEL_ALL_GATHER_H
#define YK_PARALLEL_ALL_GATHER_H

#include "parallel/parallel.h"

int yk_all_gather_open(yk_parallel *parallel);
void yk_all_gather_close(yk_all_gather *all_gather);

/* At stage 3, gathers a section's weights, and prefetches those of `next`, unless that is
 * YK_NO_SECTION. */
int yk_all_gather_section(const yk_parallel *parallel, int section, int next);

/* Call the first as each bucket has been updated, and the second after the last. */
void yk_start_all_gather(const yk_parallel *parallel, const yk_bucket *bucket);
int yk_finish_all_gather(const yk_parallel *parallel);

/* Makes the working copies anew, after every rank has written all its resident weights. */
int yk_refresh_weights(const yk_parallel *parallel);

#endif
