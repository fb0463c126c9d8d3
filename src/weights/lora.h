/* Puts a LoRA adapter on a model's parameters, as `peft` does. */
#ifndef YK_WEIGHTS_LORA_H
#define YK_WEIGHTS_LORA_H

#include "weights/adapter_files.h"
#include "weights/lora_targets.h"

/* An adapter to put on a model. */
struct yk_lora {
    json_t *settings;         /* adapter_config.json, which attaching completes */
    const yk_weights *files;  /* NULL for a new one */
    yk_lora_targets targets;  /* of a new one */
    bool has_new_tokens;      /* even if the embedding had rows to spare for them */
    bool has_default_dropout; /* neither the options nor the files give one */
};

/* The settings for the model called `base`: of a new adapter, or of `loaded` if that is not NULL.
 * They stay NULL if there is to be no adapter. */
int yk_lora_settings(json_t **settings, json_t *loaded, const char *base, const yoke_config *config,
                     const yoke_options *options);

/* Names the model's class in its place, by which AutoPeftModel then finds it. */
int yk_lora_drop_task_type(json_t *settings, const yoke_config *config);

/* Whether it adapts or trains the embedding or output layer called `name`. */
bool yk_lora_changes(const yk_lora *lora, const char *name);

/* Freezes the catalog's parameters, and adds the adapter's. */
int yk_lora_attach(const yk_lora *lora, yk_catalog *catalog, const yoke_config *config);

#endif
