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
 *         option that yoke cannot honour. The options are then unchanged.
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
