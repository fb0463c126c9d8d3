/* Walks over the cache lines of some rows of memory, to have them in L2 before they are needed. */
#ifndef YK_SIMD_PREFETCH_H
#define YK_SIMD_PREFETCH_H

#include "backend/cpu/simd/vector.h"

enum { LINE_BYTES = 64 };

/* Zeros make one that has nothing to fetch. */
typedef struct {
    const char *row;
    int64_t stride, width; /* in bytes */
    int64_t rows, at;      /* how many rows are left, and the next byte of the first */
} prefetcher;

static inline prefetcher prefetcher_of(yk_matrix matrix, int64_t rows, int64_t cols)
{
    const int64_t size = (int64_t)yk_dtype_size(matrix.dtype);
    return (prefetcher){matrix.data, matrix.stride * size, cols * size, rows, 0};
}

INLINE void prefetch_line(prefetcher *p)
{
    if (p->rows <= 0)
        return;
    __builtin_prefetch(p->row + p->at, 0, 2);
    p->at += LINE_BYTES;
    if (p->at < p->width)
        return;
    p->at = 0;
    if (--p->rows)
        p->row += p->stride;
}

#endif
