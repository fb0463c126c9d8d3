/* Random numbers that are a function of their coordinates, so that a dropout mask is the same on
 * any device and however a step is cut into micro-batches. CUDA files include this too. */
#ifndef YK_BASE_COUNTER_RANDOM_H
#define YK_BASE_COUNTER_RANDOM_H

#include <stdint.h>

#include "base/anywhere.h"

/* The first coordinate that a seed is folded with, which keeps its uses apart. */
enum {
    YK_RANDOM_WEIGHTS,
    YK_RANDOM_DROPOUT,
    YK_RANDOM_SAMPLING,
    YK_RANDOM_MASKS,
    YK_RANDOM_DRAWS,
    YK_RANDOM_NOISE,
    YK_RANDOM_LAYERS
};

/* A new key from a key and one coordinate, through SplitMix64's finaliser. */
YK_ANYWHERE uint64_t yk_random_fold(uint64_t key, uint64_t coordinate)
{
    uint64_t x = key + (coordinate + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
    return x ^ x >> 31;
}

/* The key of one line of numbers: a token's features, or one head's scores for a query. */
YK_ANYWHERE uint32_t yk_random_line(uint64_t key, int32_t place, int32_t position, int32_t head)
{
    uint64_t row_key = yk_random_fold(key, (uint64_t)(uint32_t)place << 32 | (uint32_t)head);
    return (uint32_t)yk_random_fold(row_key, (uint32_t)position);
}

/* Turns `x`, the number of a pair of columns, into 32 random bits, through MurmurHash3's finaliser.
 * This and the next are macros, so that they serve SIMD vectors as well. */
#define YK_RANDOM_SCRAMBLE(x, line)       \
    do {                                  \
        (x) = (x) * 0x9E3779B9U + (line); \
        (x) ^= (x) >> 16;                 \
        (x) *= 0x85EBCA6BU;               \
        (x) ^= (x) >> 13;                 \
        (x) *= 0xC2B2AE35U;               \
        (x) ^= (x) >> 16;                 \
    } while (0)

#define YK_RANDOM_SWAP_HALVES(x) ((x) << 16 | (x) >> 16)

typedef struct {
    uint32_t even, odd;
} yk_random_pair;

/* The bits of columns 2 * pair and 2 * pair + 1, for the price of one hash. Each is uniform over 32
 * bits. Their upper halves are independent, and those decide all but one in 65536 comparisons with
 * a threshold. */
YK_ANYWHERE yk_random_pair yk_random_pair_bits(uint32_t line, uint32_t pair)
{
    uint32_t bits = pair;
    YK_RANDOM_SCRAMBLE(bits, line);
    const yk_random_pair both = {bits, YK_RANDOM_SWAP_HALVES(bits)};
    return both;
}

/* The bits of one column, which define a dropout mask on every device. */
YK_ANYWHERE uint32_t yk_random_bits(uint32_t line, uint32_t column)
{
    const yk_random_pair both = yk_random_pair_bits(line, column / 2);
    return column % 2 ? both.odd : both.even;
}

/* Uniform between -1 and 1, from the upper half of a column's bits. fp32 holds it exactly. */
YK_ANYWHERE float yk_random_signed(uint32_t bits)
{
    return ((float)(bits >> 16) - 32767.5f) * (1.0f / 32768);
}

#endif
