/* How a model is to be quantized: by the options, its adapter's notes, or its config. */
#ifndef YK_WEIGHTS_QUANTIZATION_H
#define YK_WEIGHTS_QUANTIZATION_H

#include "models/config.h"

typedef struct {
    yk_quantization kind; /* YK_UNQUANTIZED if the model is not quantized */
    bool is_fp4;
    json_t *skipped; /* the patterns of --llm_int8_skip_modules, or NULL for the default; owned */
} yk_quantization_settings;

/* Each option that is given overrules `remembered`, an adapter's quantization_config or NULL, which
 * in turn overrules the config's. */
int yk_quantization_settle(yk_quantization_settings *settings, json_t *remembered,
                           const yoke_config *config, const yoke_options *options);

/* As a quantization_config; JSON's null if there is no quantization. NULL on failure. */
json_t *yk_quantization_json(const yk_quantization_settings *settings);

/* The same as one string, such as "nf4, except in lm_head". */
json_t *yk_quantization_text(const yk_quantization_settings *settings);

/* Such as "nf4 with nested scales". */
const char *yk_quantization_name(yk_quantization kind, bool is_fp4);

/* The config's "dtype", or fp32. */
yk_dtype yk_config_dtype(const yoke_config *config);

#endif
