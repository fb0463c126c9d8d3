/* Reads sharded values to the host, a piece at a time, so that no rank needs them all at once. */
#ifndef YK_PARALLEL_FETCH_H
#define YK_PARALLEL_FETCH_H

#include "parallel/shard.h"

/* Arrays that the ranks hold between them, by keys that mean the same on all. */
typedef struct {
    const yk_parallel *parallel;
    /* This rank's shard of one: all that it has, or only what it owns (see yk_owned_shard()). */
    yk_shard (*shard_of)(const void *user, size_t key, bool only_owned);
    const void *user;
} yk_sharded;

/* On rank 0, while the others are in yk_finish_fetching(). */
int yk_fetch(yk_sharded arrays, size_t key, int64_t first, int64_t count, float *out);

/* Every rank calls it: rank 0 after its last fetch, and the others to answer until then. */
int yk_finish_fetching(yk_sharded arrays);

/* The same two for a parameter's master weights, from its element `first` on. */
int yk_fetch_weights(const yk_parallel *parallel, const yk_param *param, int64_t first,
                     int64_t count, float *out);
int yk_finish_fetching_weights(const yk_parallel *parallel);

/* Every rank calls it, and rank 0 gets the layout's `trained_size` elements. */
int yk_fetch_trained_weights(const yk_parallel *parallel, float *out);

/* Weights for every rank that has an `out`, as yoke_model_read_tensor() states it. */
int yk_fetch_weights_for_all(const yk_parallel *parallel, const yk_param *param, int64_t first,
                             int64_t count, float *out);

#endif
