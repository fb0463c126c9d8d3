/* The tape: the tensors of one pass, in the order of their making, each with the function that
 * sends its gradient to its inputs. It keeps its first error, after which ops do nothing but still
 * return tensors, so model code has no checks. */
#ifndef YK_AUTOGRAD_TAPE_H
#define YK_AUTOGRAD_TAPE_H

#include <string.h>

#include "autograd/arena.h"
#include "autograd/batch.h"
#include "autograd/output_port.h"
#include "autograd/params.h"
#include "backend/fused.h"

typedef struct yk_tape yk_tape;

/* `memo` is what the op gave to yk_tape_record(). */
typedef void (*yk_backward)(yk_tape *t, yk_tensor *out, const void *memo);

enum { YK_MEMO_SIZE = 320 };

struct yk_tensor {
    yk_matrix value, grad; /* the gradient is absent until a consumer supplies it */
    yk_extent rows;
    int64_t cols;
    yk_dtype grad_dtype;  /* the value's, unless its maker says otherwise */
    bool saved;           /* a backward function reads the value */
    bool pinned;          /* later blocks read it */
    const yk_param *bias; /* that was added to each row, until its gradient is seen to; or NULL */
    yk_backward backward;
    _Alignas(max_align_t) unsigned char memo[YK_MEMO_SIZE];
};

/* What one pass is for. */
typedef struct {
    float *grads;         /* where the buckets say; if set, the pass is recorded */
    bool *stale_grads;    /* see autograd/gradients.h */
    bool dropout;         /* whether it is on */
    double dropout_rate;  /* replaces each op's rate, unless it is negative */
    uint64_t random_key;  /* the same for every pass of a step */
    double *forward_loss; /* device memory that the forward pass adds its losses to, or NULL */
    float label_smoothing;
    bool uses_caches;
    int64_t chunk_rows;   /* the most targets whose logits exist at once; 0 for the usual */
    yk_output_port *port; /* or NULL */
} yk_tape_mode;

/* A row for each token, with every attention op's keys and values side by side. */
typedef struct {
    yk_matrix matrix;
    int64_t used; /* columns, by the pass's ops so far */
} yk_kv_cache;

enum { YK_OWN_KEYS, YK_ENCODER_KEYS, YK_CACHES };

/* sum = residual + factor * dropout(branch). */
typedef struct {
    yk_tensor *residual, *branch, *sum;
    yk_dropout_add_args args;
    bool is_added; /* the product that made the branch has done so */
} yk_residual_sum;

struct yk_tape {
    const yk_params *params;
    yk_arena arena;
    yk_kv_cache caches[YK_CACHES];
    yk_tape_mode pass;
    double *backward_loss;        /* for the backward pass: it adds the losses here, unless NULL */
    float loss_grad;              /* and multiplies their gradient by this */
    YK_LIST(yk_tensor *) tensors; /* kept between passes, so that a step allocates nothing */
    size_t length;                /* how many of them this pass has */
    /* The last op, if it is a residual sum. Its kernel waits for the next op, since a norm can do
     * the work of both, even when it is in the next block. */
    const yk_residual_sum *waiting;
    uint64_t dropout_sites;
    double flops; /* of all products so far, without those that are repeated to save memory */
    int status;
    bool traces, in_block; /* it notes in each parameter that `section` reads it */
    int section;
    yk_tensor spare; /* stands in for a tensor that could not be made */
};

/* Forgets the last pass. */
void yk_tape_begin(yk_tape *t, yk_tape_mode pass);

/* Completes the last op, for whoever reads its result without being an op. */
void yk_tape_flush(yk_tape *t);

/* Frees what tensors from number `first` on hold, except `kept` and what the backward pass needs.
 */
void yk_tape_trim(yk_tape *t, size_t first, const yk_tensor *kept);

/* Ends the tensors from the last down to number `first`, adding to the pass's `grads` and to the
 * gradients of earlier tensors. The last one either is the loss, or has its gradient. */
void yk_tape_unwind(yk_tape *t, size_t first, bool ends_in_loss);

/* Ops that make one tensor of another. `index` tells apart the uses of one `context`. */
typedef struct {
    yk_tensor *(*run)(yk_tape *t, const void *context, int index, yk_tensor *x);
    const void *context; /* must last until the backward pass */
    int index;
} yk_segment;

/* Runs a segment and keeps only x. The backward pass runs it again, with the same dropout. */
yk_tensor *yk_tape_recomputed(yk_tape *t, yk_segment segment, yk_tensor *x);

int yk_tape_status(const yk_tape *t);
void yk_tape_free(yk_tape *t);

/* The rest is for writing ops. */

/* Runs a kernel, unless the tape has failed or is only measuring. */
#define YK_RUN(t, kernel, ...)                                                      \
    do {                                                                            \
        if (yk_tape_is_live(t))                                                     \
            (t)->params->device->backend->kernel((t)->params->device, __VA_ARGS__); \
    } while (0)

static inline bool yk_tape_is_live(const yk_tape *t)
{
    return t->arena.memory && !t->status;
}

/* The same for a fused kernel. */
#define YK_RUN_FUSED(t, kernel, ...)                           \
    do {                                                       \
        if (yk_tape_is_live(t))                                \
            yk_run_##kernel((t)->params->device, __VA_ARGS__); \
    } while (0)

/* Memory for use within an op. Every op takes memory before it runs a kernel, so this is where the
 * one before it is flushed. What ops take must not depend on the pass's dropout, since the tape is
 * measured without. */
yk_matrix yk_tape_take(yk_tape *t, yk_extent rows, int64_t cols, yk_dtype dtype);
void yk_tape_give_back(yk_tape *t, yk_matrix matrix);

/* Tensors end in reverse order, so make any that `out`'s backward function reads before `out`. */
yk_tensor *yk_tape_tensor(yk_tape *t, yk_extent rows, int64_t cols, yk_dtype dtype);

/* A new tensor in x's memory, for an op that works in place. x must not be saved. */
yk_tensor *yk_tape_take_over(yk_tape *t, yk_tensor *x);

#define yk_tape_record(out, function, memo_value)                            \
    do {                                                                     \
        _Static_assert(sizeof(memo_value) <= YK_MEMO_SIZE, "the memo fits"); \
        memcpy((out)->memo, &(memo_value), sizeof(memo_value));              \
        (out)->backward = (function);                                        \
    } while (0)

/* x's gradient, for a kernel that can add to it. `*accumulate` is false if it is new. */
yk_matrix yk_tape_grad_of(yk_tape *t, yk_tensor *x, bool *accumulate);

/* The same for a kernel that can only add: a new one is zeroed. */
yk_matrix yk_tape_zeroed_grad_of(yk_tape *t, yk_tensor *x);

/* Adds `*grad` to x's gradient, taking its memory over and leaving it absent. */
void yk_tape_hand_grad(yk_tape *t, yk_tensor *x, yk_matrix *grad);

/* The kernel's arguments for the gradient of a sum's branch, which this makes room for. */
yk_dropout_add_args yk_tape_branch_grad(yk_tape *t, const yk_residual_sum *op);

/* The mask of the next dropout site, which is off unless the pass uses dropout. A negative rate
 * makes no site. */
yk_dropout yk_tape_dropout(yk_tape *t, float rate);

/* The same for a rate that is not the config's, and so is never replaced. */
yk_dropout yk_tape_fixed_dropout(yk_tape *t, float rate);

/* The kernel's arguments for out = factor * dropout(x), at the next site. */
yk_dropout_add_args yk_tape_dropout_args(yk_tape *t, const yk_tensor *out, yk_matrix x, float rate,
                                         float factor);

/* A parameter's most precise copy, and its copy for products. */
yk_matrix yk_master(const yk_tape *t, const yk_param *param);
yk_matrix yk_working(const yk_tape *t, const yk_param *param);

/* Its gradient, for a kernel that adds to it. */
yk_matrix yk_grad(const yk_tape *t, const yk_param *param);

/* The same for one that can write all of it instead, and is to unless `*accumulate`. */
yk_matrix yk_whole_grad(const yk_tape *t, const yk_param *param, bool *accumulate);

/* NULL if the parameter is absent or frozen. */
static inline float *yk_grad_or_null(const yk_tape *t, const yk_param *param)
{
    return param && !param->frozen ? yk_grad(t, param).data : NULL;
}

/* Where the column sums of x's gradient go, or NULL. The caller takes on adding them, so its kernel
 * must be the one that completes that gradient. */
static inline float *yk_take_bias_grad(const yk_tape *t, yk_tensor *x)
{
    float *grad = yk_grad_or_null(t, x->bias);
    x->bias = NULL;
    return grad;
}

#endif
