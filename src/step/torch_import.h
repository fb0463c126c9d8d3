/* Gives a stepper the state in a folder that Trainer or Accelerate saved. */
#ifndef YK_STEP_TORCH_IMPORT_H
#define YK_STEP_TORCH_IMPORT_H

#include "step/stepper.h"

typedef struct {
    const char *folder;
    const json_t *parameter_groups; /* see optim/torch_optimizer.h; may be NULL */
    int64_t steps;                  /* or -1, for as many as the optimizer has made */
    int64_t skipped_steps, tokens;
} yk_torch_source;

/* Loads the weights, and the optimizer's state and fp16's loss scale if the folder has them. Files
 * that do not fit change nothing. */
int yk_stepper_import(yk_stepper *stepper, const yk_torch_source *source);

#endif
