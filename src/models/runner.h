/* Runs passes of a model in memory that was measured and set aside beforehand. */
#ifndef YK_MODELS_RUNNER_H
#define YK_MODELS_RUNNER_H

#include "models/model.h"
#include "models/packer.h"

typedef enum {
    YK_SCORING,    /* losses */
    YK_TRAINING,   /* losses, with or without gradients */
    YK_PREDICTING, /* logits */
    YK_GENERATING, /* logits, with a KV cache that has room for the longest row in each place */
} yk_purpose;

/* How a runner makes its passes. Only `limits` must be set. */
typedef struct {
    yk_load limits;
    int64_t tokens;      /* that the limits were made from */
    int64_t pass_tokens; /* a pass ends here, though a longer row gets one to itself */
    int64_t chunk_rows;  /* see yk_pass */
    bool recomputes;     /* a block keeps only its input, and runs again going backward */
} yk_passes;

/* All zeros is a closed runner. It must not move while it is open. */
typedef struct {
    const yoke_model *model;
    yk_purpose purpose;
    yk_passes passes;
    yk_packer packer; /* fill it before each pass */
    yk_tape tape;
    yk_batch batch;
    char *memory; /* the batch, then the caches, then the arena */
    size_t size;
} yk_runner;

/* The device memory that yk_runner_open() would take. */
int yk_runner_measure(const yoke_model *model, yk_purpose purpose, yk_passes passes, size_t *size);

/* A failure leaves the runner closed. */
int yk_runner_open(yk_runner *runner, const yoke_model *model, yk_purpose purpose,
                   yk_passes passes);

typedef struct {
    yk_purpose purpose;
    yk_load work; /* what the rows add up to */
    int64_t wanted_tokens;
    int64_t most_targets;     /* in a pass, which must be enough for any row; or 0 */
    double target_share;      /* how many of the tokens are usually targets; or 0 */
    bool recomputes;          /* even if there is no need */
    size_t taken;             /* memory that is still free, but meant for something else */
    const yk_passes *earlier; /* to keep if they still fit; or NULL */
} yk_pass_request;

/* The largest passes that fit, or else the smallest there are. `*size` is what they take. */
int yk_choose_passes(const yoke_model *model, yk_pass_request request, yk_passes *passes,
                     size_t *size);

/* Opens a runner with those, or says what one row would need. */
int yk_runner_open_for(yk_runner *runner, const yoke_model *model, yk_pass_request request);

/* The option that shortens the model's rows. */
const char *yk_length_option(const yoke_config *config);

/* Whether a pass that holds `*packed` has room for a row, which is then added to that. `most_rows`
 * may be 0, for no limit. */
bool yk_runner_admits(const yk_runner *runner, yk_load *packed, yk_load row, int64_t most_rows);

void yk_runner_close(yk_runner *runner);

/* Runs the packer's rows forward, and returns their logits, if those are its purpose or the
 * model is a classifier. Check the tape before using it. */
yk_tensor *yk_runner_forward(yk_runner *runner, yk_pass pass);

/* Copies the logits of `count` targets to the host, each `logits->cols` wide. */
int yk_runner_read_logits(const yk_runner *runner, const yk_tensor *logits, int64_t first,
                          int64_t count, float *out);

/* Copies a row's first `tokens` within the KV cache. */
void yk_runner_copy_cached(const yk_runner *runner, int32_t to, int32_t from, int32_t tokens);

/* How many tokens a pass should have, unless the options say. */
int64_t yk_wanted_pass_tokens(const yoke_model *model, const yoke_options *options);

/* The bytes that a runner may take and leave room to spare. */
size_t yk_comfortable_memory(yk_device *device, size_t taken);

#endif
