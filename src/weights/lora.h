/* LoRA adapters, in the files of `peft`. */
#ifndef YK_WEIGHTS_LORA_H
#define YK_WEIGHTS_LORA_H

#include "models/config.h"

/* What `peft` puts before each tensor's name. */
#define YK_PEFT_PREFIX "base_model.model."
#define YK_ADAPTER_CONFIG "adapter_config.json"
#define YK_ADAPTER_NOTES "yoke_adapter.json"

/* An adapter's files, and the model under it. All zeros is none. */
typedef struct {
    yk_repo *repo; /* borrowed */
    json_t *settings;
    yk_weights *files;
    yk_repo *base;
} yk_adapter_source;

/* Opens nothing if `repo` is not an adapter. Close it even on failure. */
int yk_adapter_open(yk_adapter_source *adapter, yk_repo *repo, const yoke_options *options);
void yk_adapter_close(yk_adapter_source *adapter);

/* Gives the base's config the head, the labels and the vocabulary that the adapter has. */
int yk_adapter_configure(const yk_adapter_source *adapter, yoke_config *config);

/* Writes the two JSON files. */
int yk_adapter_save_settings(const json_t *settings, const yoke_config *config, const char *folder);

/* An adapter to put on a model. */
struct yk_lora {
    json_t *settings;        /* adapter_config.json, which attaching completes */
    const yk_weights *files; /* NULL for a new one */
    bool has_new_tokens;     /* even if the embedding had rows to spare for them */
};

/* The settings for the model called `base`: of a new adapter, or of `loaded` if that is not NULL.
 * They stay NULL if there is to be no adapter. */
int yk_lora_settings(json_t **settings, json_t *loaded, const char *base, const yoke_config *config,
                     const yoke_options *options);

/* NULL for a head that `peft` has no name for. */
const char *yk_peft_task_type(yk_head head);

/* Whether it adapts or trains the tensor. `lora` may be NULL. */
bool yk_lora_changes(const yk_lora *lora, const char *name);

/* Freezes the catalog's parameters, and adds the adapter's. */
int yk_lora_attach(yk_catalog *catalog, const yoke_config *config);

#endif
