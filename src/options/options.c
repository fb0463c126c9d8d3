#include "options/options.h"

#include <fnmatch.h>
#include <pthread.h>

#include "base/memory.h"
#include "options/home.h"
#include "options/needless.h"
#include "options/value.h"

static yoke_options defaults;

static void *field_of(yoke_options *options, const yk_option *option)
{
    return (char *)options + option->offset;
}

static void fill_defaults(void)
{
    for (const yk_option *option = yk_option_table; option < yk_option_table + YK_OPTION_COUNT;
         option++)
        if (option->info.default_value)
            yk_option_parse_value(option, option->info.default_value, field_of(&defaults, option));
}

const yoke_options *yk_options_or_defaults(const yoke_options *options)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_defaults);
    return options ? options : &defaults;
}

int yoke_options_new(yoke_options **out)
{
    if (!(*out = yk_alloc(1, sizeof **out)))
        return YOKE_ENOMEM;
    **out = *yk_options_or_defaults(NULL);
    return YOKE_OK;
}

void yoke_options_free(yoke_options *options)
{
    for (size_t i = 0; options && i < YK_OPTION_COUNT; i++)
        free(options->given[i]);
    for (size_t i = 0; options && i < options->files.count; i++)
        free(options->files.items[i]);
    if (options) {
        free(options->files.items);
        json_decref(options->needless);
    }
    free(options);
}

bool yk_option_is_secret(const char *name)
{
    return !fnmatch("?(*_)@(token|secret|password)", name, FNM_EXTMATCH);
}

int yk_options_note_file(yoke_options *options, const char *path)
{
    YK_TRY(yk_list_reserve(&options->files, 1));
    char *copy = yk_format("%s", path);
    if (!copy)
        return YOKE_ENOMEM;
    options->files.items[options->files.count++] = copy;
    return YOKE_OK;
}

static int store(yoke_options *options, const yk_option *option, const char *value)
{
    char *text = yk_expand_home(option->info.name, yk_current_spelling(option->info.name, value));
    int status =
        text ? yk_option_parse_value(option, text, field_of(options, option)) : YOKE_ENOMEM;
    char **given = &options->given[option - yk_option_table];
    free(status ? text : *given);
    if (!status)
        *given = text;
    return status;
}

void yk_options_unset(yoke_options *options, size_t index)
{
    const yk_option *option = &yk_option_table[index];
    _Static_assert(sizeof(int64_t) == sizeof(double) && sizeof(double) == sizeof(char *),
                   "all fields but bools have one size");
    memcpy(field_of(options, option), (const char *)yk_options_or_defaults(NULL) + option->offset,
           option->kind == YK_BOOL ? sizeof(bool) : sizeof(double));
    free(options->given[index]);
    options->given[index] = NULL;
}

int yk_options_copy(yoke_options **out, const yoke_options *options)
{
    int status = yoke_options_new(out);
    for (size_t i = 0; options && !status && i < YK_OPTION_COUNT; i++)
        if (options->given[i])
            status = store(*out, &yk_option_table[i], options->given[i]);
    for (size_t i = 0; options && !status && i < options->files.count; i++)
        status = yk_options_note_file(*out, options->files.items[i]);
    if (status) {
        yoke_options_free(*out);
        *out = NULL;
    }
    return status;
}

static int check_refusal(const yk_refusal *refusal, const char *value)
{
    if (yk_value_is_among(value, refusal->accepted))
        return YOKE_OK;
    if (*refusal->accepted)
        return yk_fail(YOKE_EUNSUPPORTED, "--%s can only be %s: %s", refusal->name,
                       refusal->accepted, refusal->reason);
    return yk_fail(YOKE_EUNSUPPORTED, "--%s is not supported: %s", refusal->name, refusal->reason);
}

int yoke_options_set(yoke_options *options, const char *name, const char *value)
{
    yk_option_name meaning;
    YK_TRY(yk_option_look_up(name, &meaning));
    if (!value)
        return yk_fail(YOKE_EINVALID, "--%s needs a value", name);
    if (meaning.negated || meaning.choice) {
        bool on;
        if (!yk_parse_bool(value, &on))
            return yk_fail(YOKE_EINVALID, "--%s takes true or false, not '%s'", name, value);
        on ^= meaning.negated;
        if (meaning.choice)
            return on ? store(options, meaning.option, meaning.choice) : YOKE_OK;
        value = on ? "true" : "false";
    }
    if (meaning.option)
        return store(options, meaning.option, value);
    if (meaning.needless)
        return yk_set_needless(options, meaning.needless, value);
    return check_refusal(meaning.refusal, value);
}

const char *yoke_options_get(const yoke_options *options, const char *name)
{
    yk_option_name meaning;
    if (yk_option_look_up(name, &meaning) || !meaning.option || meaning.negated || meaning.choice)
        return NULL;
    const char *given = options->given[meaning.option - yk_option_table];
    return given ? given : meaning.option->info.default_value;
}

bool yk_option_is_changed(const yoke_options *options, size_t index)
{
    const char *given = options->given[index], *usual = yk_option_table[index].info.default_value;
    return given && !yk_value_is_among(given, usual ? usual : "");
}

bool yoke_options_is_true(const yoke_options *options, const char *name)
{
    const char *value = yoke_options_get(options, name);
    bool is_true = false;
    return value && yk_parse_bool(value, &is_true) && is_true;
}

const char *yk_changed_generation_option(const yoke_options *options)
{
    for (size_t i = YK_OPTION_max_new_tokens; i <= YK_OPTION_repetition_penalty; i++)
        if (yk_option_is_changed(options, i))
            return yk_option_table[i].info.name;
    return NULL;
}
