/* A checkpoint that `transformers`' Trainer wrote. It has no checksums, but trainer_state.json is
 * the last file that Trainer writes. */
#ifndef YK_CHECKPOINT_TRAINER_CHECKPOINT_H
#define YK_CHECKPOINT_TRAINER_CHECKPOINT_H

#include "step/stepper.h"

/* YOKE_EUNSUPPORTED for DeepSpeed's and FSDP's shards, which Accelerate saves too. */
int yk_refuse_shards(const char *folder);

/* Whether it is whole, as far as the files' headers tell. */
int yk_trainer_checkpoint_check(const char *folder);

/* Its trainer_state.json, in which "global_step" and "log_history" are valid. */
int yk_trainer_state_read(const char *folder, json_t **state);

/* A record that has what is known before the run is planned: the step, the batch and its ranks. */
int yk_trainer_checkpoint_record(const char *folder, const json_t *state, json_t **record);

/* Adds to that record the arguments in which Trainer's run differs from these settings. */
int yk_trainer_checkpoint_compare(const char *folder, const json_t *state, const json_t *settings,
                                  int64_t steps_per_epoch, json_t *record);

int yk_trainer_checkpoint_load(const char *folder, const json_t *state, const json_t *groups,
                               yk_stepper *stepper);

#endif
