/* Who may write into the output folder, and over what. */
#ifndef YK_CHECKPOINT_OUTPUT_DIR_H
#define YK_CHECKPOINT_OUTPUT_DIR_H

#include "checkpoint/inputs.h"
#include "checkpoint/lock.h"
#include "hub/checkpoints.h"
#include "weights/model.h"

/* A run's hold on its folder. */
typedef struct {
    bool keeps_earlier_runs; /* it sets their checkpoints aside; the caller says so */
    yk_inputs inputs;        /* the caller may add to them */
    yk_lock lock;
    bool is_resumed; /* the run goes on from the folder's checkpoints */
    yk_steps spared; /* those of them that are never moved or pruned */
} yk_claim;

/* Locks the folder, and refuses another run's checkpoints unless this one keeps or overwrites them.
 * Those that hold one of its inputs are spared. */
int yk_claim_output_dir(const yoke_options *options, const yoke_model *model, yk_claim *claim);
void yk_claim_release(yk_claim *claim);

/* Fails if saving a model and its results in `folder` would replace or delete an input. */
int yk_refuse_saving_over_inputs(const yoke_options *options, const yoke_model *model,
                                 const char *folder);

#endif
