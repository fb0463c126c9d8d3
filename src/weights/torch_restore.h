/* Puts weights that Trainer or Accelerate saved into a model that is loaded already. */
#ifndef YK_WEIGHTS_TORCH_RESTORE_H
#define YK_WEIGHTS_TORCH_RESTORE_H

#include "weights/model.h"

/* A parameter's name as the catalog has it: without what DDP, torch.compile and `peft` add, and
 * with a norm's older names replaced. Release it with free(). */
char *yk_plain_name(const char *name);

/* yk_model_restore() for such a folder. With `only_checks`, it changes nothing. */
int yk_model_restore_torch(yoke_model *model, const char *folder, bool only_checks);

#endif
