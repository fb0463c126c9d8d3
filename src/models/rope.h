/* The frequencies of rotary positions, with the scalings that stretch a model's context. */
#ifndef YK_MODELS_ROPE_H
#define YK_MODELS_ROPE_H

#include "models/family.h"

typedef struct {
    float frequencies[YK_MAX_HEAD_DIM / 2], scale;
    int32_t count;
} yk_rope;

/* Reads both spellings of the config. Raises `*max_length` if the scaling reaches further. */
yk_rope yk_rope_configure(yk_settings *settings, int32_t head_dim, int32_t *max_length);

yk_rotation yk_rope_declare(const yk_rope *rope, yk_catalog *catalog);

#endif
