/* Where a rank's weights, gradients and optimizer state lie under a strategy. Parameters are
 * grouped in buckets, which ranks shard and exchange as one. All elements are numbered end to end,
 * bucket by bucket, and that numbering is the same on every rank. */
#ifndef YK_PARALLEL_LAYOUT_H
#define YK_PARALLEL_LAYOUT_H

#include "autograd/params.h"

enum { YK_MOST_STAGES = 64 };

/* How the ranks divide a model. The sections are split into pipeline stages, and each stage has
 * data-parallel replicas. */
typedef struct {
    int zero_stage;                 /* among the replicas */
    int replica, replicas;          /* this rank's, and their count */
    int stage, stages;              /* likewise */
    int starts[YK_MOST_STAGES + 1]; /* each stage's first section, and then the count of sections */
    bool keeps_buckets_whole;       /* for an optimizer that cannot update part of a tensor */
} yk_strategy;

/* Who reads a bucket. "Both ends" are the first and last stages, as with a tied embedding. */
typedef enum { YK_IN_ONE_SECTION, YK_IN_ONE_STAGE, YK_AT_BOTH_ENDS, YK_IN_ALL_STAGES } yk_reach;

/* The section of a bucket that several stages read. */
enum { YK_NO_SECTION = -1 };

typedef struct {
    /* What its parameters have in common. */
    bool frozen, is_vectors, decays, read_as_master, read_as_working;
    yk_reach reach;
    int section, stage; /* the first that read it */
    yk_dtype dtype;     /* of the master copy */

    int64_t first, size;   /* its elements */
    bool has_working_copy; /* in the params' dtype, apart from the master copy */
    int zero_stage;        /* its own, which may be lower than the strategy's */
    int owner;             /* the replica that has all of it, or YK_EVEN_PARTS */

    /* This rank's part. The ranges count from the bucket's first element. */
    bool is_held;      /* by this rank's stage; if not, the rest is zero */
    yk_range updated;  /* the elements that its optimizer updates */
    yk_range resident; /* the master weights that it has at all times */

    /* Bytes into the params' memory: the resident weights, and the whole bucket as ops read it. */
    size_t resident_at, master_at, working_at;

    /* Floats into the gradients: where a backward pass adds to the whole bucket's, and where the
     * gradient sync leaves the sum for the updated range. */
    int64_t grad_at, sum_at;
    int64_t state_at; /* of the updated range, among those of all buckets */
} yk_bucket;

typedef struct {
    size_t bucket;
    int64_t first; /* its first element's number */
} yk_param_position;

typedef struct {
    YK_LIST(yk_bucket) buckets;           /* the trained ones first, by section */
    YK_LIST(yk_param_position) positions; /* for each parameter */
    size_t trained_buckets;
    int64_t trained_size; /* the elements of those, on all ranks together */
    int64_t grad_size;    /* the floats of this rank's gradients */
    int64_t updated_size; /* the elements that this rank updates */
} yk_layout;

/* Groups traced parameters, and tells each where it lies and `params` how many bytes they take.
 * It allocates no device memory, and may be called again with another strategy. */
int yk_lay_out(yk_layout *layout, yk_params *params, const yk_strategy *strategy);

void yk_layout_free(yk_layout *layout);

/* Sharded buckets are double-buffered: those of a section take one of two slots of memory, so
 * that a collective can work on one while ops use the other. */
enum { YK_SLOTS = 2 };
int yk_slot_of(const yk_strategy *strategy, int section);

static inline int yk_section_count(const yk_strategy *strategy)
{
    return strategy->starts[strategy->stages];
}

static inline const yk_bucket *yk_bucket_of(const yk_layout *layout, const yk_param *param)
{
    return &layout->buckets.items[layout->positions.items[param->index].bucket];
}

/* The number of a parameter's first element. */
static inline int64_t yk_first_element(const yk_layout *layout, const yk_param *param)
{
    return layout->positions.items[param->index].first;
}

/* Whether ops read nothing but the bucket's 16-bit copy. Then replicas all-gather that copy, and
 * each keeps only the master weights that it updates. */
static inline bool yk_is_read_as_copy_only(const yk_bucket *bucket)
{
    return bucket->has_working_copy && !bucket->read_as_master;
}

#endif
