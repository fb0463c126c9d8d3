/* The frequencies of rotary positions, with the scalings that stretch a model's context. */
#ifndef YK_MODELS_ROPE_H
#define YK_MODELS_ROPE_H

#include "models/family.h"

/* Where a model type's config keeps its RoPE. All zeros is Llama's way. */
typedef struct {
    const char *layer_type; /* if "rope_parameters" has an object for each, the one to read */
    const char *fallback;   /* JSON text that stands for missing parameters */
    bool ignores_scaling;   /* version 4's "rope_scaling" is for other layers */

    /* Version 4's keys in place of "rope_theta" and "partial_rotary_factor", and their defaults. */
    const char *base_key, *share_key;
    double base;
    double share; /* of a head's columns that turn; 0 if the model can only turn them all */

    int32_t first_length;  /* the default of the config's own "original_max_position_embeddings" */
    bool yarn_is_longrope; /* Phi-3's first configs call it "yarn" or "su" */
    bool scales_queries;   /* by "llama_4_scaling_beta" */
} yk_rope_source;

typedef struct {
    float frequencies[YK_MAX_HEAD_DIM]; /* with LongRoPE, those of long rows follow the others */
    yk_rotation rotation;               /* without its constant */
} yk_rope;

/* Reads both spellings of the config. Raises `*max_length` if the scaling reaches further. */
yk_rope yk_rope_configure(yk_settings *settings, yk_rope_source source, int32_t head_dim,
                          int32_t *max_length);

yk_rotation yk_rope_declare(const yk_rope *rope, yk_catalog *catalog);

#endif
