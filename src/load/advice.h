/* Finds the options that would make a run fit its device, by measuring the run with each. */
#ifndef YK_LOAD_ADVICE_H
#define YK_LOAD_ADVICE_H

#include "runtime/executor.h"

/* What a run must do at the least. */
typedef struct {
    yk_purpose purpose;
    yk_micro_batching batching;  /* its smallest micro-batch */
    const yoke_options *options; /* those that name its optimizer */
} yk_least_run;

/* For a run whose rows are not known yet: one long row. */
yk_least_run yk_usual_least_run(const yoke_model *model, const yoke_options *options);

/* If `status` is YOKE_ENOMEM, adds to the last error which options would make the run fit, or that
 * none would. Returns `status`. It takes no device memory and waits for no other rank. */
int yk_advise_on_memory(int status, const yoke_model *model, yk_least_run run);

/* What oneDNN's buffers, and those of saving, take beside that many bytes of weights. */
size_t yk_buffers_beside(const yk_device *device, size_t weight_bytes);

#endif
