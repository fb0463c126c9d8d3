/* What Gemma 4 takes over from the earlier Gemmas. */
#ifndef YK_MODELS_FAMILIES_GEMMA_H
#define YK_MODELS_FAMILIES_GEMMA_H

#include "models/decoder/decoder.h"

#define YK_GEMMA_DEFAULTS .head_dim = 256, .pad_id = 0, .eps = 1e-6, .is_tied = true

/* Scaled embeddings, norms of the branches, and capped logits. */
void yk_configure_gemma_blocks(yk_decoder *m, yk_settings *s, double usual_logit_cap);

/* Each `period`th block has full attention, and the others have the window. */
yk_layer_type yk_gemma_layer_type(const yk_decoder *m, int32_t i);

#endif
