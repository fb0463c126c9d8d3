/* Saves what a run ends with, as one change to its folder. */
#ifndef YK_CHECKPOINT_OUTCOME_H
#define YK_CHECKPOINT_OUTCOME_H

#include "weights/model.h"
#include "yoke/tokenizer.h"

/* `files` is an object with each JSON file's contents under its name. Only rank 0 calls it. */
int yk_save_results(json_t *files, const char *folder, const yoke_options *options);

typedef struct {
    const yoke_model *model;
    bool merges;                     /* an adapter into its base */
    const yoke_model_source *given;  /* if the model is only declared; else NULL */
    const yoke_tokenizer *tokenizer; /* may be NULL */
    json_t *files;                   /* as above; may be NULL */
} yk_final_save;

/* Every rank calls it. */
int yk_save_outcome(const yk_final_save *outcome, const char *folder, const yoke_options *options);

#endif
