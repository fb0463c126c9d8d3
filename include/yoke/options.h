/* Options by name, with the names and defaults of `TrainingArguments`. See docs/options.md. */
#ifndef YOKE_OPTIONS_H
#define YOKE_OPTIONS_H

#include "yoke/common.h"

typedef struct yoke_options yoke_options;

/** @param[out] out Every option at its default. Release it with yoke_options_free(). */
YOKE_API int yoke_options_new(yoke_options **out);

YOKE_API void yoke_options_free(yoke_options *options);

/**
 * Set one option from text, as it would be typed on the command line.
 *
 * @param name In `a_b` or `a-b` form, without leading dashes.
 * @param value For a list, its items between commas, or a JSON array.
 * @return YOKE_EINVALID for an unknown name or a bad value, or YOKE_EUNSUPPORTED for a Trainer
 *         option that yoke cannot honour. The options are then unchanged. An option that only tunes
 *         PyTorch is accepted at any valid value, and noted for yoke_options_log_needless().
 */
YOKE_API int yoke_options_set(yoke_options *options, const char *name, const char *value);

/** An option's value as text, or NULL if it is unknown or has none. Valid until it is set. */
YOKE_API const char *yoke_options_get(const yoke_options *options, const char *name);

/** Whether a bool option is on, however its value was spelled. */
YOKE_API bool yoke_options_is_true(const yoke_options *options, const char *name);

/**
 * Set options from arguments: `--name value`, `--name=value`, a bare `--flag`, or the path of a
 * JSON file that holds an object of options. A later value replaces an earlier one.
 *
 * @param command "train", "eval" and so on, to refuse flags that it would not use; or NULL.
 * @param argv The arguments alone, without the program's name.
 */
YOKE_API int yoke_options_parse(yoke_options *options, const char *command, int argc,
                                const char *const *argv);

/**
 * Turn the options that stand for others into those: `deepspeed`, `fsdp`, `fsdp_config`,
 * `accelerator_config`, `split_batches`, `dtype`, `bf16_full_eval` and `fp16_full_eval`. Call it
 * once all options are set, and before a model is loaded with any of these.
 *
 * @param ranks How many ranks will share the work, or 0 to skip what depends on that.
 * @return YOKE_EINVALID if a config contradicts an option, or YOKE_EUNSUPPORTED if it asks for what
 *         yoke cannot honour. Some options may have been set by then.
 */
YOKE_API int yoke_options_resolve(yoke_options *options, int ranks);

/** Note a setting of the caller's own that was given, and that yoke does not need. */
YOKE_API int yoke_options_add_needless(yoke_options *options, const char *name);

/** Log one line that names the needless settings, if any were given. */
YOKE_API int yoke_options_log_needless(const yoke_options *options);

/**
 * @param[out] json An object with "given", which has each given option's text but for secrets, and
 *        the array "needless". Release it with yoke_free().
 */
YOKE_API int yoke_options_describe(const yoke_options *options, char **json);

/**
 * Describe every name that yoke_options_set() knows, for bindings that make their classes from it.
 *
 * @param[out] json An object that has for each name its "kind": "honoured", "needless", "script"
 *        (needless unless a script's own code is run), "refused" or "alias". It has a "help"; and
 *        where they apply "type", "default", "group", "refused_values", and for an alias the "name"
 *        and any "choice" that it stands for. Release it with yoke_free().
 */
YOKE_API int yoke_option_catalog(char **json);

/** The one of `names` that `typed` is a misspelling or a known synonym of, or NULL. */
YOKE_API const char *yoke_option_suggest(const char *typed, const char *const *names, size_t count);

/** Owned by the library. Later releases may add fields at the end. */
typedef struct {
    const char *name;
    const char *type;          /**< "bool", "int", "number", "text", "size", "list" or "a|b|c" */
    const char *default_value; /**< NULL if there is none */
    const char *group;         /**< a heading for help texts */
    const char *help;
} yoke_option_info;

/** Option number `index` of those that `command` takes (NULL: of all), or NULL past the last. */
YOKE_API const yoke_option_info *yoke_option_at(const char *command, size_t index);

#endif
