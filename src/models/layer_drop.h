/* LayerDrop (Fan et al., 2019): in training, each block is left out with some probability.
 * `transformers` draws for each forward pass. Here a draw holds for a whole step, so that it does
 * not depend on how the step is cut, or on the number of ranks. */
#ifndef YK_MODELS_LAYER_DROP_H
#define YK_MODELS_LAYER_DROP_H

#include "models/family.h"

/* The probability that a training step drops the block. */
float yk_layer_drop_rate(const yk_model_shape *shape, int block);

bool yk_drops_block(const yk_model_shape *shape, yk_layer_draw draw, int block);

/* Whether the loss does not depend on a parameter, since it lies in a dropped block, or in an
 * encoder whose decoder has no block left. */
bool yk_drops_param(const yk_model_shape *shape, yk_layer_draw draw, const yk_param *param);

#endif
