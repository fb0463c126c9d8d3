/* Cuts a model's sections into pipeline stages, in proportion to each rank's free memory. */
#ifndef YK_PARALLEL_PARTITION_H
#define YK_PARALLEL_PARTITION_H

#include "parallel/parallel.h"

/* Fills the `starts` of a strategy that has all else, the count of sections included. Every rank
 * calls it. `training_bytes` is what a trained weight's gradient and optimizer state take. */
int yk_partition(const yk_parallel *parallel, int training_bytes, yk_strategy *strategy);

#endif
