/* The files that a run reads, which none of its saves may replace or delete. */
#ifndef YK_CHECKPOINT_INPUTS_H
#define YK_CHECKPOINT_INPUTS_H

#include "weights/model.h"

typedef struct {
    char *path;
    const char *role; /* for messages, such as "--train_file" */
    bool is_found;    /* in a folder of data, which may also hold the output folder */
} yk_input;

typedef YK_LIST(yk_input) yk_inputs;

/* Declares an empty list that is released when its scope ends. */
#define YK_AUTO_INPUTS(list) __attribute__((cleanup(yk_inputs_release))) yk_inputs list = {0}
void yk_inputs_release(yk_inputs *inputs);

/* The local files that the options name, and those that `model`, if given, was loaded from. Only
 * rank 0 calls it. */
int yk_inputs_list(const yoke_options *options, const yoke_model *model, yk_inputs *inputs);

/* Adds the files of a model's or a tokenizer's folder. `role` must outlive the list. */
int yk_inputs_add_model(yk_inputs *inputs, const char *source, const char *role);

/* The input that `path` leads to, or NULL. A path that `is_own` is never data that was found. */
const yk_input *yk_input_at(const yk_inputs *inputs, const char *path, bool is_own);

/* An input that lies anywhere inside the folder, or NULL. */
const yk_input *yk_input_inside(const yk_inputs *inputs, const char *folder);

#endif
