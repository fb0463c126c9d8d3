/* How the batch sizes cut an epoch into steps. */
#ifndef YK_DATA_EPOCH_H
#define YK_DATA_EPOCH_H

#include "options/options.h"
#include "yoke/sampling.h"

/* The global batch. `batch_ranks` is how many ranks take a per-device batch. */
int64_t yk_rows_per_step(const yoke_options *options, int64_t batch_ranks);

/* The rows of one batch on all ranks, before accumulation. --dataloader_drop_last keeps only whole
 * ones. */
int64_t yk_rows_per_batch(const yoke_options *options, int64_t batch_ranks);

#endif
