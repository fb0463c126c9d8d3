#ifndef YK_MODELS_MODEL_H
#define YK_MODELS_MODEL_H

#include "base/hash.h"
#include "models/config.h"

struct yoke_model {
    yoke_config *config;
    json_t *generation_config;
    json_t *adapter; /* adapter_config.json, if it has LoRA */
    yk_device *device;
    yk_params params;
    yk_catalog catalog;
    void *layers;     /* the family's struct, with its blocks */
    yk_digest origin; /* of its config, and a sample of each tensor that it was loaded from */
};

/* yoke_model_load(); or if it `rehearses`, a model with no weights, which can only be planned for.
 */
int yk_model_open(yoke_model **out, const char *name_or_path, const yoke_config *config,
                  const yoke_options *options, bool rehearses);

/* Checks the catalog against the files of the model called `name`, and warns about tensors that
 * either lacks. */
int yk_model_match_files(const yoke_model *model, const char *name);

/* Reads each tensor that the files have, and draws the others. */
int yk_model_fill_weights(yoke_model *model, uint64_t seed);

/* A tensor's name in the files that yoke_model_save() writes. Release it with free(). */
char *yk_saved_name(const yoke_model *model, const yk_hub_tensor *tensor);

/* Whether yoke_model_save() writes the trained weights and no others. */
bool yk_saves_only_trained(const yoke_model *model);

/* yoke_model_save() for such a model, from a host copy of its trained weights. It leaves the device
 * alone, so any thread may call it. With a NULL copy it is yoke_model_save(). */
int yk_model_save_copy(const yoke_model *model, const float *trained, const char *folder,
                       const yoke_options *options);

/* Replaces the trained weights with those that a model like this one saved in `folder`. */
int yk_model_restore(yoke_model *model, const char *folder);

/* Reads the tensor with `wanted`'s name and shape into device memory. With NULL, only checks. */
int yk_upload_tensor(yk_device *device, const yk_weights *files, const yk_tensor_info *wanted,
                     float *memory);

#endif
