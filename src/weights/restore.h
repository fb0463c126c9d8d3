/* Puts saved weights back into a model that is loaded already. */
#ifndef YK_WEIGHTS_RESTORE_H
#define YK_WEIGHTS_RESTORE_H

#include "parallel/shard.h"
#include "weights/model.h"

/* Replaces the trained weights with those that a model like this one saved in `folder`. */
int yk_model_restore(yoke_model *model, const char *folder);

/* Whether it is an adapter's embedding or output layer that the run in `files` kept frozen, so that
 * they lack `name`. Such a tensor starts to train where the run resumes. */
bool yk_was_frozen_table(const yoke_model *model, const yk_hub_tensor *tensor,
                         const yk_weights *files, const char *name);

/* Checks for a tensor with `wanted`'s name and shape, and reads the part that `to` covers. */
int yk_upload_tensor(yk_device *device, const yk_weights *files, const yk_tensor_info *wanted,
                     yk_shard to);

#endif
