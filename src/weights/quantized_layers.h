/* Which of a model's layers are quantized: those that come so, or else those that `transformers`
 * would quantize. */
#ifndef YK_WEIGHTS_QUANTIZED_LAYERS_H
#define YK_WEIGHTS_QUANTIZED_LAYERS_H

#include "weights/model.h"

/* Sets the `quantization` of the model and of its tensors, once its adapter is attached. A
 * quantized model without one is frozen. `remembered` is as for yk_quantization_settle(). */
int yk_choose_quantized_layers(yoke_model *model, const yoke_model_source *given,
                               json_t *remembered, const yoke_options *options);

/* Refuses a quantized model that has no adapter. */
int yk_check_trainable(const yoke_model *model);

#endif
