/* Who may write into the output folder, and over what. */
#ifndef YK_CHECKPOINT_OUTPUT_DIR_H
#define YK_CHECKPOINT_OUTPUT_DIR_H

#include "checkpoint/lock.h"
#include "hub/checkpoints.h"
#include "weights/model.h"

/* Locks the folder for a run, and refuses another run's checkpoints unless the options overwrite
 * them. `*is_resumed` says that the run goes on from the folder's checkpoints. `spared` gets those
 * that hold one of its inputs. */
int yk_claim_output_dir(const yoke_options *options, const yoke_model *model, yk_lock *lock,
                        bool *is_resumed, yk_steps *spared);

/* Fails if saving a model and its results in `folder` would replace or delete an input. */
int yk_refuse_saving_over_inputs(const yoke_options *options, const yoke_model *model,
                                 const char *folder);

#endif
