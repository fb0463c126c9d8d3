/* Runs passes of a model in memory that was measured and set aside beforehand. */
#ifndef YK_RUNTIME_EXECUTOR_H
#define YK_RUNTIME_EXECUTOR_H

#include "runtime/micro_batch.h"
#include "runtime/packer.h"

typedef enum {
    YK_SCORING,    /* losses */
    YK_TRAINING,   /* losses, with or without gradients */
    YK_PREDICTING, /* logits */
    YK_GENERATING, /* logits, with a KV cache that has room for the longest row in each place */
} yk_purpose;

/* How an executor makes its passes. Only `limits` must be set. */
typedef struct {
    yk_batch_size limits;
    int64_t tokens;      /* that the limits were made from */
    int64_t pass_tokens; /* a pass ends here, though a longer row gets one to itself */
    int64_t chunk_rows;  /* see yk_tape_mode */
    bool recomputes;     /* a block keeps only its input, and runs again going backward */
    bool hidden_states;  /* a micro-batch may end at YK_OUTPUT_HIDDEN_STATES */
} yk_micro_batching;

/* With fewer rows at once, the output layer would slow a pass more than recomputing does. */
enum { YK_LEAST_CHUNK_ROWS = 64 };

/* The least share of a device's free memory that a plan leaves alone is 1 in so many. */
enum { YK_SLIM_MARGIN = 16 };

/* All zeros is a closed executor. The stages of a split model must make the same calls. */
typedef struct {
    const yoke_model *model;
    yk_purpose purpose;
    yk_micro_batching passes;
    yk_packer packer;      /* fill it before each pass */
    yk_micro_batch *lanes; /* one for each pass that may be between its forward and its backward */
    int lane_count, oldest, in_flight;
    double flops; /* of the passes that have gone backward */
    char *memory; /* for each lane its batch, its caches and its arena */
    size_t size;
} yk_executor;

/* The device memory that yk_executor_open() would take. */
int yk_executor_measure(const yoke_model *model, yk_purpose purpose, yk_micro_batching passes,
                        size_t *size);

/* A failure leaves the executor closed. */
int yk_executor_open(yk_executor *executor, const yoke_model *model, yk_purpose purpose,
                     yk_micro_batching passes);

typedef struct {
    yk_purpose purpose;
    yk_batch_size work; /* what the rows add up to */
    int64_t wanted_tokens;
    int64_t most_targets;             /* in a pass, which must be enough for any row; or 0 */
    double target_share;              /* how many of the tokens are usually targets; or 0 */
    bool recomputes;                  /* even if there is no need */
    size_t taken;                     /* memory that is still free, but meant for something else */
    const yk_micro_batching *earlier; /* to keep if they still fit; or NULL */
    bool hidden_states;               /* see yk_micro_batching */
} yk_micro_batch_request;

/* The largest passes that fit, or else the smallest there are. `*size` is what they take. */
int yk_choose_micro_batching(const yoke_model *model, yk_micro_batch_request request,
                             yk_micro_batching *passes, size_t *size);

/* Opens an executor with those, or says what one row would need. */
int yk_executor_open_for(yk_executor *executor, const yoke_model *model,
                         yk_micro_batch_request request);

/* The floats in one output of that kind: see autograd/output_port.h. */
int64_t yk_output_width(const yoke_model *model, yk_output_kind kind);

/* The option that shortens the model's rows. */
const char *yk_length_option(const yoke_config *config);

/* Whether a pass that holds `*packed` has room for a row, which is then added to that. `most_rows`
 * may be 0, for no limit. */
bool yk_executor_admits(const yk_executor *executor, yk_batch_size *packed, yk_batch_size row,
                        int64_t most_rows);

void yk_executor_close(yk_executor *executor);

/* Runs the packer's rows forward. The last stage gets their logits, if those are its purpose or the
 * model is a classifier; other stages get NULL. */
int yk_executor_forward(yk_executor *executor, yk_tape_mode pass, const yk_tensor **logits);

/* Whether a recorded pass must go backward before the next goes forward. */
static inline bool yk_executor_is_full(const yk_executor *executor)
{
    return executor->in_flight == executor->lane_count;
}

/* yk_micro_batch_backward() for the oldest recorded pass. */
int yk_executor_backward(yk_executor *executor, float loss_grad, double *loss, bool ends_step);

/* Call it after a run of passes, even of none. Where the replicas move in lockstep, it takes part
 * in the others' until all are done. `grads` is that of those passes. */
int yk_executor_join(const yoke_model *model, float *grads);

/* Copies the logits of `count` targets to the host, each `logits->cols` wide. */
int yk_executor_read_logits(const yk_executor *executor, const yk_tensor *logits, int64_t first,
                            int64_t count, float *out);

/* Copies a row's first `tokens` within the KV cache. */
void yk_executor_copy_cached(const yk_executor *executor, int32_t to, int32_t from, int32_t tokens);

/* How many tokens a pass should have, unless the options say. */
int64_t yk_wanted_micro_batch_tokens(const yoke_model *model, const yoke_options *options);

/* The bytes that an executor may take and leave room to spare. */
size_t yk_comfortable_memory(yk_device *device, size_t taken);

#endif
