/* The names of the files in a saved model's folder, and which of them outdate which. */
#ifndef YK_HUB_LAYOUT_H
#define YK_HUB_LAYOUT_H

#include "base/folder.h"

/* Patterns for yk_matches(). */
#define YK_SHARD "?(-+([0-9])-of-+([0-9]))"
#define YK_TORCH_WEIGHTS "pytorch_model" YK_SHARD ".bin?(.index.json)"
#define YK_WHOLE_WEIGHTS "@(model" YK_SHARD ".safetensors?(.index.json)|" YK_TORCH_WEIGHTS ")"
#define YK_ADAPTER_WEIGHTS "adapter_model.@(safetensors|bin)"
#define YK_ADAPTER_FILES "@(" YK_ADAPTER_WEIGHTS "|adapter_config.json|yoke_adapter.json)"
#define YK_TEMPLATE_FILES "@(chat_template.jinja|additional_chat_templates/*.jinja)"
#define YK_PROCESSOR_FILES "?(video_)?(pre)processor_config.json"
#define YK_MODEL_FILES                                                                            \
    "@(" YK_WHOLE_WEIGHTS "|" YK_ADAPTER_FILES "|" YK_TEMPLATE_FILES "|" YK_PROCESSOR_FILES       \
    "|@(config|generation_config|tokenizer|tokenizer_config|target_vocab).json|@(source|target)." \
    "spm)"
#define YK_OLDER_TOKENIZER_FILES "@(@(special_tokens_map|added_tokens|vocab).json|merges.txt)"
#define YK_RESULT_FILES "@(trainer_state|yoke_run|train_results|eval_results).json"

/* No reader takes a folder for a model without one of these. */
#define YK_CONFIG_FILES "?(adapter_)config.json"

/* As a shell with extglob would, but `*` also takes a slash or a leading dot. */
bool yk_matches(const char *pattern, const char *name);

/* The folder's entries, and its named chat templates. */
int yk_list_model_folder(const char *folder, yk_names *names);

typedef enum {
    YK_UNRELATED,
    YK_OUTDATED,   /* it belongs to what the new file replaces, but no reader would use it */
    YK_MISLEADING, /* a reader would use it with the new file, or in its place */
} yk_staleness;

typedef struct {
    bool is_run;     /* a run's result replaces the earlier run's as a whole */
    bool is_changed; /* the new file differs from the one of its name that was there */
} yk_occasion;

/* What saving `new_name` makes of a file `old_name` that is not saved with it. */
yk_staleness yk_staleness_of(const char *old_name, const char *new_name, yk_occasion occasion);

#endif
