/* Brings rank 0 what the other ranks hold, a little at a time, so that it never needs it all. */
#ifndef YK_PARALLEL_FETCH_H
#define YK_PARALLEL_FETCH_H

#include "weights/model.h"

/* Some tensors, by keys that mean the same on all ranks. */
typedef struct {
    const yoke_model *model;
    /* This rank's shard of one. With `spoken`, only the part that it speaks for. */
    yk_shard (*shard_of)(const void *user, size_t key, bool spoken);
    const void *user;
} yk_holdings;

/* The weights: a bucket's number is its key. */
yk_holdings yk_weight_holdings(const yoke_model *model);

/* On rank 0. */
int yk_fetch(yk_holdings holdings, size_t key, int64_t first, int64_t count, float *out);

/* Every rank calls it: rank 0 after its last fetch, and the others to answer until then. */
int yk_finish_fetching(yk_holdings holdings);

/* Weights of a bucket for every rank that has an `out`, as yoke_model_read_tensor() states it. */
int yk_fetch_for_all(const yoke_model *model, size_t bucket, int64_t first, int64_t count,
                     float *out);

#endif
