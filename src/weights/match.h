/* Compares the tensors that a config calls for with those in the files. */
#ifndef YK_WEIGHTS_MATCH_H
#define YK_WEIGHTS_MATCH_H

#include "weights/model.h"

/* Checks the catalog against the files of the model called `name`, and warns about tensors that
 * either lacks. `adapter` is the files of an adapter on it, or NULL. */
int yk_model_match_files(const yoke_model *model, const char *name, const yk_weights *adapter);

#endif
