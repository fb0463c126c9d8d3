/* The layers after a model's last norm, which all families put together from the same parts. */
#ifndef YK_MODELS_HEADS_H
#define YK_MODELS_HEADS_H

#include "models/family.h"

/* dropout, dense, activation, norm, dropout, output; all but the last are optional. */
typedef struct {
    yk_affine dense, norm, output;
    yk_activation activation;
    float eps, first_dropout, last_dropout;
} yk_head_layers;

/* With none of the optional parts. */
static inline yk_head_layers yk_bare_head(void)
{
    return (yk_head_layers){.first_dropout = YK_NO_DROPOUT, .last_dropout = YK_NO_DROPOUT};
}

/* A decoder's head: it has dropout only before the labels of tokens. */
yk_head_layers yk_decoder_head(yk_settings *settings);

/* x has a row for each target. */
yk_tensor *yk_run_head(yk_tape *t, const yk_head_layers *head, yk_tensor *x, const yk_batch *batch);

#endif
