/* Finds the checkpoint to go on from, says what has changed since, and loads it. */
#ifndef YK_CHECKPOINT_RESUME_H
#define YK_CHECKPOINT_RESUME_H

#include "step/stepper.h"

/* All zeros is a run that starts anew. */
typedef struct {
    char *path;
    json_t *record;
    json_t *trainers_state; /* trainer_state.json, only if `transformers`' Trainer wrote it */
} yk_resume;

/* For a checkpoint of yoke's or of Trainer's. The first one's message does not name the folder. */
int yk_checkpoint_check(const char *path);
int yk_checkpoint_load_weights(yoke_model *model, const char *path);

/* Rank 0 finds the checkpoint that the options ask for, if any, and every rank reads its record. */
int yk_resume_find(yk_resume *resume, yk_rank *rank, const yoke_options *options);
void yk_resume_release(yk_resume *resume);

/* What the checkpoint recorded for one of checkpoint/settings.h; or NULL. */
const json_t *yk_resumed_setting(const yk_resume *resume, const char *key);
bool yk_setting_has_changed(const yk_resume *resume, const json_t *settings, const char *key);

/* Refuses changes of the settings, or warns of them if the options ask to go on all the same. */
int yk_resume_check(const yk_resume *resume, const yoke_options *options, json_t *settings,
                    int64_t steps_per_epoch);

/* Restores the stepper, and gives the checkpoint's whole log as an array. `parameter_groups` are
 * for Trainer's optimizer, and may be NULL. */
int yk_resume_load(const yk_resume *resume, const json_t *parameter_groups, yk_stepper *stepper,
                   json_t **log);

#endif
