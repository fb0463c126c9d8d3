/* T5's relative position bias: attention learns a bias for each head and each bucket of distances.
 * Half of the buckets hold one distance each, and the others ever wider ranges. */
#ifndef YK_MODELS_DISTANCE_BIAS_H
#define YK_MODELS_DISTANCE_BIAS_H

#include "models/catalog.h"

typedef struct {
    int32_t count;
    int32_t reach;     /* greater distances share the last bucket */
    bool is_two_sided; /* then each direction has half of the buckets */
} yk_distance_buckets;

/* `table` is [buckets, heads], and may have rows that no distance uses. */
yk_distance_bias yk_declare_buckets(yk_catalog *catalog, const yk_param *table,
                                    yk_distance_buckets buckets);

#endif
