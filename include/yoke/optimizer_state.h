/* An optimizer's state in the caller's memory, as `torch.optim` has it: some arrays and a count of
 * updates for each tensor that trains. */
#ifndef YOKE_OPTIMIZER_STATE_H
#define YOKE_OPTIMIZER_STATE_H

#include "yoke/trainer.h"

/**
 * Copy out an array of `count` values. Every rank must call it; at ZeRO stage 0, of a model that is
 * not split, any one may.
 *
 * @param name As in optimizer.safetensors: the tensor's, a dot, and the array's, such as "exp_avg".
 *        8-bit AdamW's moments go by AdamW's names, and are given in fp32.
 * @param values May be NULL on a rank that only takes part.
 */
YOKE_API int yoke_optimizer_read_array(yoke_trainer *trainer, const char *name, size_t count,
                                       float *values);

/**
 * Replace such an array. Every rank gives all of it, and waits for no other.
 *
 * 8-bit AdamW keeps "exp_avg" relative to "exp_avg_sq", so write that one first. Moments that were
 * read from it are then restored exactly, and any others are rounded.
 */
YOKE_API int yoke_optimizer_write_array(yoke_trainer *trainer, const char *name, size_t count,
                                        const float *values);

/** How often each tensor has been updated, in the order of yoke_model_describe(). */
YOKE_API void yoke_optimizer_get_updates(const yoke_trainer *trainer, int64_t *updates);
YOKE_API int yoke_optimizer_set_updates(yoke_trainer *trainer, const int64_t *updates);

#endif
