/* A file from torch.save() with nested state, such as an optimizer's, as JSON beside its tensors.
 *
 * A dict's keys become text, an object becomes its attributes, and a member of an enum its value.
 * Whatever else only Python could build is null: nothing in the file is run. */
#ifndef YK_HUB_TORCH_STATE_H
#define YK_HUB_TORCH_STATE_H

#include "hub/weight_file.h"

typedef struct {
    yk_weight_file file;
    json_t *root;
} yk_torch_state;

/* Declares one that is closed when its scope ends. */
#define YK_AUTO_TORCH_STATE(state) \
    __attribute__((cleanup(yk_torch_state_close))) yk_torch_state state = {.file.descriptor = -1}

int yk_torch_state_open(yk_torch_state *state, const char *folder, const char *name);
void yk_torch_state_close(yk_torch_state *state);

/* The tensor that a value stands for, or NULL. */
const yk_stored_tensor *yk_torch_state_tensor(const yk_torch_state *state, const json_t *value);

/* Of a number, or of a tensor with one element. Anything else gives NaN. */
int yk_torch_state_number(const yk_torch_state *state, const json_t *value, double *number);

#endif
