#include "models/distance_bias.h"

#include <math.h>

/* The edges fall where PyTorch's fp32 puts them. */
static int32_t bucket_of(yk_distance_buckets buckets, int32_t distance)
{
    const int32_t count = buckets.is_two_sided ? buckets.count / 2 : buckets.count;
    const int32_t exact = count / 2;
    const int32_t first = buckets.is_two_sided && distance > 0 ? count : 0;
    const int32_t length = buckets.is_two_sided ? abs(distance) : YK_MAX(-distance, 0);
    if (length < exact)
        return first + length;
    float share = logf((float)length / (float)exact) / (float)log((double)buckets.reach / exact);
    return first + YK_MIN(exact + (int32_t)(share * (float)(count - exact)), count - 1);
}

yk_distance_bias yk_declare_buckets(yk_catalog *catalog, const yk_param *table,
                                    yk_distance_buckets buckets)
{
    yk_distance_bias bias = {.table = table, .reach = buckets.reach};
    if (catalog->status)
        return bias;
    void *words;
    const int32_t rows = (int32_t)table->rows;
    bias.buckets = yk_declare_constant(catalog, yk_distance_index_size(bias.reach, rows), &words);
    if (!words)
        return bias;
    for (int32_t distance = -bias.reach; distance <= bias.reach; distance++)
        ((int32_t *)words)[distance + bias.reach] = bucket_of(buckets, distance);
    yk_distance_index(words, bias.reach, rows);
    return bias;
}
