/* Finding a LoRA adapter and its base, and the two JSON files beside its weights. */
#ifndef YK_WEIGHTS_ADAPTER_FILES_H
#define YK_WEIGHTS_ADAPTER_FILES_H

#include "weights/model.h"

/* What `peft` puts before each tensor's name. */
#define YK_PEFT_PREFIX "base_model.model."
#define YK_ADAPTER_CONFIG "adapter_config.json"
#define YK_ADAPTER_NOTES "yoke_adapter.json"

/* An adapter's files, and the model under it. All zeros is none. */
typedef struct {
    yk_repo *repo; /* borrowed */
    json_t *settings;
    json_t *notes; /* yoke_adapter.json, or NULL */
    yk_weights *files;
    yk_repo *base;
} yk_adapter_source;

/* Opens nothing if `repo` is not an adapter. Close it even on failure. */
int yk_adapter_open(yk_adapter_source *adapter, yk_repo *repo, const yoke_options *options);
void yk_adapter_close(yk_adapter_source *adapter);

/* Gives the base's config the head, the labels and the vocabulary that the adapter has. */
int yk_adapter_configure(const yk_adapter_source *adapter, yoke_config *config);

/* Writes the two JSON files. */
int yk_adapter_save_settings(const yoke_model *model, const char *folder);

#endif
