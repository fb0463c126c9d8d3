/* A model's first weights: from the caller, read from its files, or drawn. The files must be open.
 */
#ifndef YK_WEIGHTS_FILL_H
#define YK_WEIGHTS_FILL_H

#include "weights/model.h"

/* Gives this rank its resident part of each tensor. Every rank calls it. */
int yk_model_fill_weights(yoke_model *model, const yoke_model_source *given, uint64_t seed);

/* The whole of what that would give one tensor. */
int yk_initial_values(const yoke_model *model, const yk_hub_tensor *tensor,
                      const yoke_model_source *given, uint64_t seed, float *out);

/* `*values` is what the caller supplies for the tensor, or NULL. */
int yk_ask_caller(const yoke_model_source *given, const yk_hub_tensor *tensor,
                  const float **values);

/* Sets the model's `origin`, by which a checkpoint knows the model that its run began with. */
int yk_model_note_origin(yoke_model *model);

#endif
