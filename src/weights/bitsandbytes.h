/* Reads a layer that bitsandbytes has quantized, from the entries that it has in a state_dict.
 *
 *     4 bits  X.weight, and X.weight.absmax, .quant_map and .quant_state.bitsandbytes__nf4 or
 *             __fp4, which is JSON; with nested scales also .nested_absmax and .nested_quant_map
 *     8 bits  X.weight, X.SCB, and perhaps X.weight_format */
#ifndef YK_WEIGHTS_BITSANDBYTES_H
#define YK_WEIGHTS_BITSANDBYTES_H

#include "weights/model.h"

/* Looks for those among the caller's entries and then in the tensor's files. If they are there, it
 * checks them, and sets the tensor's `prequantized`, `quantization` and `is_fp4`. */
int yk_bnb_find(const yoke_model *model, const yoke_model_source *given, yk_hub_tensor *tensor);

/* The same in the files alone, for a tensor that no config describes. If it is quantized, it also
 * gets the shape that it had before. */
int yk_bnb_find_unlisted(const yoke_model *model, yk_hub_tensor *tensor);

/* Copies the arrays of a tensor that was found. */
int yk_bnb_read(const yoke_model *model, const yoke_model_source *given,
                const yk_hub_tensor *tensor, const yk_quantized_tensor *out);

/* Whether it is one of those that go with a quantized X.weight, other than that itself. */
bool yk_bnb_is_extra_entry(const char *entry_name);

#endif
