/* Which rows each step has, and which replica takes them: the built-in loop's rules, for a caller
 * that feeds a trainer itself. See docs/ranks.md. */
#ifndef YOKE_SAMPLING_H
#define YOKE_SAMPLING_H

#include "yoke/dataset.h"

typedef struct {
    int64_t rows_per_step; /**< the global batch; an epoch's last step may have fewer */
    int64_t rows;          /**< that are trained on, so without those of `dataloader_drop_last` */
    int64_t steps;
} yoke_epoch_size;

/**
 * What the options' batch sizes make of an epoch of `rows` rows.
 *
 * @param options May be NULL.
 * @param batch_ranks How many ranks take a per-device batch, as in the trainer's state.
 */
YOKE_API int yoke_measure_epoch(const yoke_options *options, int64_t batch_ranks, size_t rows,
                                yoke_epoch_size *size);

/**
 * An epoch's draws as the built-in loop makes them.
 *
 * @param data May be NULL unless the sampler reads the rows' lengths or weights.
 * @param[out] draws Room for `rows` row numbers.
 */
YOKE_API int yoke_draw_epoch(const yoke_options *options, const yoke_dataset *data, size_t rows,
                             int64_t epoch, int64_t rows_per_step, size_t *draws);

/**
 * The replica that each row belongs to under `exclusive_shards`. Each replica can expect about the
 * same number of tokens from an epoch of the options' sampler.
 *
 * @param config The model that the rows are for. With NULL, only their `input_ids` count.
 * @param[out] owners Room for one number for each row of `data`.
 */
YOKE_API int yoke_assign_owners(const yoke_options *options, const yoke_dataset *data,
                                const yoke_config *config, int32_t replicas, int32_t *owners);

#endif
