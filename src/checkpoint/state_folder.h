/* A checkpoint in a folder of the caller's choice, for a loop that the caller runs. */
#ifndef YK_CHECKPOINT_STATE_FOLDER_H
#define YK_CHECKPOINT_STATE_FOLDER_H

#include "step/stepper.h"

/* Every rank calls it. The checkpoint takes in whatever else the folder holds. */
int yk_state_folder_save(const yoke_model *model, yk_stepper *stepper, const json_t *record,
                         const char *folder);

/* Restores the stepper, and gives the record for the trainer's other parts. A folder that
 * Accelerate saved has none; `parameter_groups` are for its optimizer, and may be NULL. */
int yk_state_folder_load(yk_stepper *stepper, const char *folder, const json_t *parameter_groups,
                         json_t **record);

#endif
