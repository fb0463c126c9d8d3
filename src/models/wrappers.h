/* Model types that wrap a text model together with towers for images or audio. yoke runs the text
 * model, whose family knows nothing of this: it reads "text_config" as its whole config, and its
 * tensors are renamed as it declares them. weights/towers.h keeps the towers for saving. */
#ifndef YK_MODELS_WRAPPERS_H
#define YK_MODELS_WRAPPERS_H

#include "models/family.h"

#define YK_TEXT_CONFIG "text_config"

/* What a text model's tensors start with, on its own and within a wrapper. */
#define YK_BARE_TEXT "model."
#define YK_WRAPPED_TEXT "model.language_model."

enum { YK_MOST_PLACEHOLDERS = 3 };

typedef struct {
    const char *key; /* of the config */
    int32_t id;      /* if that lacks the key */
} yk_placeholder;

typedef struct {
    const char *model_type;
    const char *config_class, *classes[YK_HEAD_COUNT]; /* as in yk_family */
    const char *text_type;                             /* the text model's "model_type" */
    const char *other_text_type; /* one that "text_config" may name instead; or NULL */
    const char *const *towers;   /* the modules beside the text model; NULL last */
    const char *idle_key;        /* of "text_config", which the wrapper's classes pass over */
    bool is_tied;                /* the default of its "tie_word_embeddings" */

    /* AutoModelForCausalLM loads the text model alone, whose modules have other names. */
    bool loads_bare_text;

    /* Tokens that stand for an image or a sound even in a row that has none. */
    yk_placeholder placeholders[YK_MOST_PLACEHOLDERS];
} yk_wrapper;

/* NULL unless the type is a wrapper's. */
const yk_wrapper *yk_find_wrapper(const char *model_type);

/* The wrappers in turn, and then NULL. */
const yk_wrapper *yk_wrapper_at(size_t index);

/* Sets `*text` to a new object: the config that the text model's family reads. */
int yk_unwrap_config(const yk_wrapper *wrapper, json_t *config, const char *path, json_t **text);

/* The text model's family, under the wrapper's type and classes. */
yk_family yk_wrap_family(const yk_wrapper *wrapper, const yk_family *text);

/* Sets a key, or with null removes it. */
int yk_set_config_key(json_t *object, const char *key, json_t *value);

/* The same for a wrapper's config. A key that describes the text model
 * goes into a copy of "text_config", and so does KEY for "text_config.KEY". */
int yk_set_wrapped_key(json_t *config, const char *key, json_t *value);

/* A key of any config. A wrapper may have it in "text_config" instead. NULL for null. */
json_t *yk_wrapped_key(const json_t *config, const char *key);

/* Whether a module or tensor lies in a tower, by any naming. `wrapper` may be NULL. */
bool yk_is_in_tower(const yk_wrapper *wrapper, const char *name);

#endif
