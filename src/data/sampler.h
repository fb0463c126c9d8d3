/* The order of an epoch's draws. It follows from the seed, the epoch and the rows alone. */
#ifndef YK_DATA_SAMPLER_H
#define YK_DATA_SAMPLER_H

#include "data/dataset.h"
#include "options/options.h"

typedef struct {
    const yoke_options *options;
    const yoke_dataset *data;
    YK_LIST(double) cumulative_weights; /* empty unless draws are weighted */
    yk_store store;
} yk_sampler;

/* The value of --train_sampling_strategy, which two other options imply. */
const char *yk_sampler_name(const yoke_options *options);

/* Refuses options that ask for different samplers. */
int yk_sampler_check(const yoke_options *options);

/* Close it even on failure. */
int yk_sampler_open(yk_sampler *sampler, const yoke_options *options, const yoke_dataset *data);
void yk_sampler_close(yk_sampler *sampler);

/* How often an epoch draws the row, on average. */
double yk_sampler_frequency(const yk_sampler *sampler, size_t row);

/* Fills `draws` with an epoch's row numbers, as many as the dataset has rows. */
void yk_sampler_draw(const yk_sampler *sampler, int64_t epoch, int64_t rows_per_step,
                     size_t *draws);

#endif
