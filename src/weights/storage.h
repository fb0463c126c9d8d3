/* The form in which a quantized model's frozen matrices lie on the device. */
#ifndef YK_WEIGHTS_STORAGE_H
#define YK_WEIGHTS_STORAGE_H

#include "weights/model.h"

/* Gives each frozen parameter that has a quantized tensor its parts. In an fp32 run the other
 * frozen matrices get their source's dtype. The files must be open. */
int yk_choose_storage(yoke_model *model, const yoke_model_source *given);

/* The shape of the part that holds a tensor, for a parameter that has parts. */
static inline yk_quantized_shape yk_part_shape(const yk_hub_tensor *tensor)
{
    return tensor->param->parts[tensor->part];
}

#endif
