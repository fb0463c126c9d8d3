/* PyTorch saves an optimizer's state by each parameter's position in its group. These are the
 * groups that Trainer makes: the trained tensors that decay and those that do not, each in the
 * order of named_parameters(). Both have changed between releases of `transformers`, so there are
 * several. */
#ifndef YK_OPTIM_TORCH_GROUPS_H
#define YK_OPTIM_TORCH_GROUPS_H

#include "weights/model.h"

/* Appends each way to `ways`, as two arrays of the tensors' names. */
int yk_list_trainers_groups(const yoke_model *model, json_t *ways);

#endif
