/* Puts a model on a device. It lies below runtime/ and optim/ because the choice of strategy
 * measures a micro-batch and the optimizer's state. */
#ifndef YK_LOAD_LOAD_H
#define YK_LOAD_LOAD_H

#include "weights/model.h"

/* yoke_model_load() for a model with no weights, which can only be planned for. */
int yk_model_dry_run(yoke_model **out, const char *name_or_path, const yoke_config *config,
                     const yoke_options *options);

#endif
