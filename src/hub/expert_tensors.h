/* A mixture of experts has two layouts. Files on the Hub have a tensor for each layer of each
 * expert, such as mlp.experts.7.up_proj.weight. In memory, as in `transformers` from version 5 on,
 * mlp.experts.gate_up_proj and mlp.experts.down_proj stack them all, as [experts, outputs, inputs].
 * hub/weights.h shows only the stacks, whichever the files have, and saves the first layout. */
#ifndef YK_HUB_EXPERT_TENSORS_H
#define YK_HUB_EXPERT_TENSORS_H

#include "hub/weights.h"

/* Whether it is one of those stacks. Other models' files have had stacks from the start. */
bool yk_is_made_of_layers(const yk_tensor_info *tensor);

/* Puts stacks in the place of the experts' own tensors. */
int yk_stack_experts(yk_weights *weights);

/* Calls `save` for the same tensors, with each of those stacks taken apart. */
int yk_save_unstacked(const char *folder, const yk_save *what,
                      int (*save)(const char *folder, const yk_save *what));

/* In weights.c, for use while the files are opened. Adds a tensor that is `count` of the others end
 * to end. They have one size and type, and are no longer listed once the files are open. */
int yk_weights_join(yk_weights *weights, const yk_tensor_info *whole, const size_t *pieces,
                    size_t count);

#endif
