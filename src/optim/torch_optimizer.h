/* Takes over the state that one of PyTorch's optimizers saved. */
#ifndef YK_OPTIM_TORCH_OPTIMIZER_H
#define YK_OPTIM_TORCH_OPTIMIZER_H

#include "optim/optimizer.h"

/* The name of such a file in the folder, or NULL. */
const char *yk_torch_optimizer_file(const char *folder);

/* `groups` are as yoke_trainer_set_parameter_groups() takes them; with NULL, or if they do not fit
 * the file, it must have Trainer's. SGD keeps no count, so it is taken to have made `updates`. A
 * file that does not fit changes nothing. */
int yk_optimizer_restore_torch(yk_optimizer *optimizer, const char *folder, const json_t *groups,
                               int64_t updates);

#endif
