#include "data/sampler.h"

#include "base/counter_random.h"
#include "data/shuffle.h"
#include "yoke/sampling.h"

/* Trainer sorts runs of up to 50 steps' rows, and makes at least 4 of those in an epoch. */
enum { MOST_SORTED_STEPS = 50, LEAST_SORTED_RUNS = 4 };

const char *yk_sampler_name(const yoke_options *options)
{
    return options->group_by_length ? "group_by_length"
           : options->weight_column ? "weighted"
                                    : options->train_sampling_strategy;
}

static bool samples_by(const yoke_options *options, const char *name)
{
    return !strcmp(yk_sampler_name(options), name);
}

int yk_sampler_check(const yoke_options *options)
{
    if (options->group_by_length && options->weight_column)
        return yk_fail(YOKE_EINVALID, "give only one of --group_by_length and --weight_column");
    if (YK_GIVEN(options, train_sampling_strategy) &&
        !samples_by(options, options->train_sampling_strategy))
        return yk_fail(YOKE_EINVALID, "--%s needs --train_sampling_strategy %s, not %s; remove one",
                       options->weight_column ? "weight_column" : "group_by_length",
                       yk_sampler_name(options), options->train_sampling_strategy);
    return YOKE_OK;
}

static int sum_weights(yk_sampler *sampler)
{
    const yoke_dataset *data = sampler->data;
    bool has_any = false;
    double sum = 0;
    YK_TRY(yk_store_reserve(&sampler->store, &sampler->cumulative_weights, data->rows.count));
    for (size_t i = 0; i < data->rows.count; i++) {
        const yk_weight weight = yk_dataset_at(data, i).weight;
        has_any |= weight.is_given;
        sum += weight.is_given ? weight.value : 1;
        sampler->cumulative_weights.items[sampler->cumulative_weights.count++] = sum;
    }
    if (!has_any)
        return yk_fail(YOKE_EINVALID, "weighted sampling needs weights; give --weight_column, with "
                                      "the key of a number in each record");
    return sum > 0 ? YOKE_OK
                   : yk_fail(YOKE_EINVALID, "every row's weight is 0; give some a larger one");
}

int yk_sampler_open(yk_sampler *sampler, const yoke_options *options, const yoke_dataset *data)
{
    *sampler = (yk_sampler){.options = options, .data = data};
    return samples_by(options, "weighted") ? sum_weights(sampler) : YOKE_OK;
}

void yk_sampler_close(yk_sampler *sampler)
{
    yk_store_release(&sampler->store);
}

double yk_sampler_frequency(const yk_sampler *sampler, size_t row)
{
    const double *sums = sampler->cumulative_weights.items;
    size_t count = sampler->cumulative_weights.count;
    return count ? (sums[row] - (row ? sums[row - 1] : 0)) / sums[count - 1] * (double)count : 1;
}

/* Inverse transform sampling: a binary search of the cumulative weights. */
static size_t draw_by_weight(const yk_sampler *sampler, uint64_t random)
{
    const double *sums = sampler->cumulative_weights.items;
    size_t low = 0, high = sampler->cumulative_weights.count - 1;
    double point = (double)(random >> 12) * 0x1p-52 * sums[high];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sums[middle] > point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int32_t length_of(const yoke_dataset *data, size_t row)
{
    return data->rows.items[row].length;
}

/* Longest first. Ties go by row number, so that every qsort gives the same order. */
static int compare_lengths(const void *first, const void *second, void *data)
{
    size_t a = *(const size_t *)first, b = *(const size_t *)second;
    int32_t gap = length_of(data, b) - length_of(data, a);
    return gap ? gap : (a > b) - (a < b);
}

/* As in Trainer, the longest row comes first, so that what does not fit fails at once. */
static void group_by_length(const yoke_dataset *data, size_t rows_per_step, size_t *draws)
{
    size_t count = data->rows.count, longest = 0;
    size_t steps = YK_MIN(count / (rows_per_step * LEAST_SORTED_RUNS), MOST_SORTED_STEPS);
    size_t run = YK_MAX(steps, 1) * rows_per_step;
    for (size_t first = 0; first < count; first += run) {
        qsort_r(draws + first, YK_MIN(run, count - first), sizeof *draws, compare_lengths,
                (void *)data);
        longest = length_of(data, draws[first]) > length_of(data, draws[longest]) ? first : longest;
    }
    size_t displaced = draws[0];
    draws[0] = draws[longest];
    draws[longest] = displaced;
}

void yk_sampler_draw(const yk_sampler *sampler, int64_t epoch, int64_t rows_per_step, size_t *draws)
{
    const yoke_options *options = sampler->options;
    int64_t seed = YK_GIVEN(options, data_seed) ? options->data_seed : options->seed;
    uint64_t key = yk_random_fold(yk_random_fold((uint64_t)seed, YK_RANDOM_DRAWS), (uint64_t)epoch);
    size_t count = sampler->data->rows.count;
    for (size_t i = 0; i < count; i++)
        draws[i] =
            sampler->cumulative_weights.count ? draw_by_weight(sampler, yk_random_fold(key, i)) : i;
    if (samples_by(options, "random") || samples_by(options, "group_by_length"))
        yk_shuffle(draws, count, (uint32_t)(seed + epoch));
    if (samples_by(options, "group_by_length"))
        group_by_length(sampler->data, (size_t)rows_per_step, draws);
    yk_store_rest(&sampler->store);
}

int yoke_draw_epoch(const yoke_options *options, const yoke_dataset *data, size_t rows,
                    int64_t epoch, int64_t rows_per_step, size_t *draws)
{
    const yoke_dataset count_only = {.rows.count = rows};
    yk_sampler sampler;
    options = yk_options_or_defaults(options);
    YK_TRY(yk_sampler_check(options));
    bool reads_rows = !samples_by(options, "random") && !samples_by(options, "sequential");
    if (data ? data->rows.count != rows : reads_rows)
        return yk_fail(YOKE_EINVALID, "the sampler needs a dataset of %zu rows", rows);
    int status = yk_sampler_open(&sampler, options, data ? data : &count_only);
    if (!status && rows)
        yk_sampler_draw(&sampler, epoch, YK_MAX(rows_per_step, 1), draws);
    yk_sampler_close(&sampler);
    return status;
}
