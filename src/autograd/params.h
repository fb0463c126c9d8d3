/* A model's weights. They are numbered end to end, the trained ones first, and grouped in buckets:
 * the runs that ranks divide and exchange. A section is the embedding, a block or the head. */
#ifndef YK_AUTOGRAD_PARAMS_H
#define YK_AUTOGRAD_PARAMS_H

#include "backend/device.h"
#include "base/memory.h"

typedef enum {
    YK_LINEAR,            /* [outputs, inputs] */
    YK_LINEAR_TRANSPOSED, /* [inputs, outputs], as GPT-2 stores it */
    YK_TABLE,             /* [entries, width]; may serve as a linear weight too */
    YK_BIAS,              /* [1, width]; or attention's, [buckets, heads] */
    YK_GAIN,              /* [1, width], a norm's weight */
    YK_CONSTANT,          /* [1, width] of any 32-bit values; always frozen */
} yk_param_kind;

typedef struct yk_param yk_param;

/* LoRA: adds scale * up(down(dropout(x))) to a layer's outputs from `first_output` on. */
typedef struct {
    const yk_param *down, *up;
    int64_t first_output;
    float scale, dropout;
} yk_adapter;

/* As many as a parameter may pack of the Hub's layers. */
enum { YK_MAX_PACKED = 3 };

struct yk_param {
    yk_param_kind kind;
    int64_t rows, cols;
    int64_t padded_rows;  /* a table gets rows of zeros, so that its logits fill whole tiles */
    int64_t offset, size; /* in elements; the size includes all padding */
    bool frozen;
    yk_adapter adapters[YK_MAX_PACKED];
    int adapter_count;
    void *values; /* a constant's, on the host; owned */

    /* Who reads it, as a trace of the model found. */
    int first_section, last_section;
    bool in_blocks, read_as_master, read_as_working;

    /* Where it lies. Whoever lays out the memory sets these. */
    size_t master_at, working_at; /* bytes into the params' `memory` */
    int64_t grad_at;              /* floats into a gradient buffer, unless it is frozen */

    size_t index, bucket; /* its own in the list, and its bucket's */
};

enum { YK_ALIGNED_ELEMENTS = YK_DEVICE_ALIGNMENT / 2, YK_MOST_STAGES = 64 };

/* How the ranks divide a model. The sections are split into stages, and each stage has replicas. */
typedef struct {
    int zero; /* the ZeRO stage among replicas */
    int replica, replicas, stage, stages;
    int starts[YK_MOST_STAGES + 1]; /* each stage's first section, and then the count of sections */
    bool keeps_buckets_whole;       /* for an optimizer that cannot take part of a tensor */
} yk_parallelism;

typedef enum { YK_IN_ONE_SECTION, YK_IN_ONE_STAGE, YK_AT_BOTH_ENDS, YK_IN_ALL_STAGES } yk_reach;

typedef struct {
    int64_t first, size;
    bool frozen, is_vectors, read_as_master, read_as_working;
    yk_reach reach;
    int section, stage;    /* the first that read it */
    bool is_held;          /* by this rank's stage */
    int zero_stage, owner; /* its own ZeRO stage, and how it is parted (see yk_collective) */
    yk_range own, kept;    /* within it: what this rank updates, and what it has at all times */
    yk_dtype dtype;        /* of its most precise copy */
    bool has_copy;         /* in the params' dtype, besides that */

    size_t kept_at, master_at, working_at; /* bytes into the weights' memory */
    int64_t grad_at, sum_at, state_at;     /* floats: the passes' gradient, then the own part of the
                                              step's, and that part among all own parts */
} yk_bucket;

typedef struct {
    YK_LIST(yk_param *) list;
    yk_device *device;
    yk_dtype dtype; /* of activations and products */

    /* Set by yk_params_lay_out(). */
    yk_parallelism parallelism;
    YK_LIST(yk_bucket) buckets; /* the trained ones first, by section */
    size_t trained_buckets;
    int64_t trained_size;        /* of the whole model */
    int64_t grad_size, own_size; /* the floats of this rank's gradients, and those it updates */
    size_t bytes;
    int first_backward_section;

    char *memory;
} yk_params;

/* NULL on failure. The result lives as long as `params`. */
yk_param *yk_params_add(yk_params *params, yk_param_kind kind, int64_t rows, int64_t cols);

/* layout.c. Groups traced parameters and places them. It takes no device memory, and may be tried
 * several ways. */
int yk_params_lay_out(yk_params *params, yk_parallelism parallelism);

/* Sharded buckets pass through two slots of memory, so that one can fill while the other is in use.
 */
int yk_slot_of(const yk_parallelism *parallelism, int section);

/* The memory is zeroed but for the constants. */
int yk_params_allocate(yk_params *params);

void yk_params_free(yk_params *params);

static inline bool yk_is_vector(const yk_param *param)
{
    return param->kind == YK_BIAS || param->kind == YK_GAIN || param->kind == YK_CONSTANT;
}

/* Frozen matrices have no fp32 copy. */
static inline yk_dtype yk_master_dtype(const yk_params *params, const yk_param *param)
{
    return param->frozen && !yk_is_vector(param) ? params->dtype : YK_F32;
}

static inline const yk_bucket *yk_bucket_of(const yk_params *params, const yk_param *param)
{
    return &params->buckets.items[param->bucket];
}

/* Elements `first` to `first + count` of some numbering, which lie at `data` on the device. */
typedef struct {
    void *data;
    yk_dtype dtype;
    int64_t first, count;
} yk_shard;

/* Its part within that range, which may be empty. */
yk_shard yk_shard_within(yk_shard shard, int64_t first, int64_t count);

/* What this rank keeps of a bucket's most precise copy. */
yk_shard yk_kept_weights(const yk_params *params, const yk_bucket *bucket);

/* The part that it updates, in a buffer that has that part at `at`. */
static inline yk_shard yk_own_part(const yk_bucket *bucket, float *at)
{
    return (yk_shard){at, YK_F32, bucket->first + bucket->own.first, bucket->own.count};
}

/* Of a shard that this rank has of the bucket, the part that it speaks for: over all ranks, each
 * element is in exactly one. */
yk_shard yk_owned_shard(const yk_params *params, const yk_bucket *bucket, yk_shard shard);

#endif
