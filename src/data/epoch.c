#include "data/epoch.h"

#include <math.h>

#include "base/memory.h"

/* A batch of more rows than this would be the whole of any dataset too. */
static int64_t capped_product(int64_t a, int64_t b)
{
    return (int64_t)fmin((double)a * (double)b, 0x1p53);
}

int64_t yk_rows_per_batch(const yoke_options *options, int64_t batch_ranks)
{
    if (options->global_batch_size)
        return options->global_batch_size;
    return capped_product(options->per_device_train_batch_size, batch_ranks);
}

int64_t yk_rows_per_step(const yoke_options *options, int64_t batch_ranks)
{
    if (options->global_batch_size)
        return options->global_batch_size;
    return capped_product(yk_rows_per_batch(options, batch_ranks),
                          options->gradient_accumulation_steps);
}

int yoke_measure_epoch(const yoke_options *options, int64_t batch_ranks, size_t rows,
                       yoke_epoch_size *size)
{
    if (batch_ranks < 1)
        return yk_fail(YOKE_EINVALID, "batch_ranks is %lld; give 1 or more",
                       (long long)batch_ranks);
    options = yk_options_or_defaults(options);
    size->rows_per_step = yk_rows_per_step(options, batch_ranks);
    size->rows = (int64_t)rows;
    if (options->dataloader_drop_last)
        size->rows -= size->rows % yk_rows_per_batch(options, batch_ranks);
    size->steps = yk_ceil_div(size->rows, size->rows_per_step);
    return YOKE_OK;
}
