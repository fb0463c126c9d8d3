#ifndef YK_MODELS_MODEL_H
#define YK_MODELS_MODEL_H

#include "models/config.h"

struct yoke_model {
    yoke_config *config;
    json_t *generation_config;
    json_t *adapter; /* adapter_config.json, if it has LoRA */
    yk_device *device;
    yk_params params;
    yk_catalog catalog;
    void *layers; /* the family's struct, with its blocks */
};

/* Checks the catalog against the files of the model called `name`, and warns about tensors that
 * either lacks. */
int yk_model_match_files(const yoke_model *model, const char *name);

/* Reads each tensor that the files have, and draws the others. */
int yk_model_fill_weights(yoke_model *model, uint64_t seed);

#endif
