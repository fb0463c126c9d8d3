#include "options/catalog.h"

#include <stdio.h>

#include "base/memory.h"

enum {
    PLAN = 64,
    PREVIEW = 128,
    TRAIN = 1 | PLAN | PREVIEW,
    EVAL = 2,
    GENERATE = 4,
    TOKENIZE = 8,
    PREDICT = 16,
    MERGE = 32,
    MODEL_USERS = TRAIN | EVAL | PREDICT | GENERATE,
    GENERATORS = MODEL_USERS,
    DATA_USERS = TRAIN | EVAL | PREDICT | TOKENIZE,
    LOADERS = MODEL_USERS | TOKENIZE | MERGE,
};

#define ENTRY(field, type, default_text, users, heading, help_text) \
    {.info.name = #field,                                           \
     .info.default_value = (default_text),                          \
     .info.group = (heading),                                       \
     .info.help = (help_text),                                      \
     .commands = (users),                                           \
     .offset = offsetof(yoke_options, field),                       \
     TYPE_##type},

const yk_option yk_option_table[YK_OPTION_COUNT] = {YK_OPTIONS(ENTRY)};

static const yk_alias aliases[] = {
    {.other_name = "evaluation_strategy", .name = "eval_strategy"},
    {.other_name = "no_cuda", .name = "use_cpu"},
    {.other_name = "use_auth_token", .name = "token"},
    {.other_name = "torch_dtype", .name = "dtype"},
    {.other_name = "per_gpu_train_batch_size", .name = "per_device_train_batch_size"},
    {.other_name = "per_gpu_eval_batch_size", .name = "per_device_eval_batch_size"},
    {.other_name = "adafactor", .name = "optim", .choice = "adafactor"},
    {.other_name = "xpu_backend", .name = "ddp_backend"},
    {.other_name = "generation_num_beams", .name = "num_beams"},
    {.other_name = "text_column_name", .name = "text_column"},
    {.other_name = "dataset_text_field", .name = "text_column"},
    {.other_name = "label_column_name", .name = "label_column"},
    {.other_name = "summary_column", .name = "target_column"},
    {.other_name = "max_length", .name = "max_seq_length"},
};

const yk_alias *yk_alias_at(size_t index)
{
    return index < YK_COUNT(aliases) ? &aliases[index] : NULL;
}

const char *yk_current_spelling(const char *name, const char *value)
{
    static const struct {
        const char *name, *other_value, *value;
    } spellings[] = {
        {"train_sampling_strategy", "batch_rebalance", "random"}, /* yoke always balances */
        {"packing_strategy", "bfd-requeue", "bfd_split"},
        {"packing_strategy", "ffd", "bfd"},
    };
    for (size_t i = 0; i < YK_COUNT(spellings); i++)
        if (!strcmp(name, spellings[i].name) && !strcmp(value, spellings[i].other_value))
            return spellings[i].value;
    return value;
}

const char *const yk_commands[] = {"train", "eval", "generate", "tokenize", "predict",
                                   "merge", "plan", "preview",  NULL};

bool yk_command_takes(const char *command, const yk_option *option)
{
    for (size_t i = 0; command && yk_commands[i]; i++)
        if (!strcmp(command, yk_commands[i]))
            return option->commands >> i & 1;
    return !command;
}

const yoke_option_info *yoke_option_at(const char *command, size_t index)
{
    for (size_t i = 0; i < YK_OPTION_COUNT; i++)
        if (yk_command_takes(command, &yk_option_table[i]) && index-- == 0)
            return &yk_option_table[i].info;
    return NULL;
}

static bool find(const char *name, yk_option_name *out)
{
    for (size_t i = 0; i < YK_COUNT(aliases); i++) {
        if (!strcmp(name, aliases[i].other_name)) {
            name = aliases[i].name;
            out->choice = aliases[i].choice;
        }
    }
    for (size_t i = 0; i < YK_OPTION_COUNT; i++)
        if (!strcmp(name, yk_option_table[i].info.name))
            out->option = &yk_option_table[i];
    for (size_t i = 0; !out->option && yk_needless_at(i); i++)
        if (!strcmp(name, yk_needless_at(i)->option.info.name))
            out->needless = yk_needless_at(i);
    for (size_t i = 0; !out->option && yk_refusal_at(i); i++)
        if (!strcmp(name, yk_refusal_at(i)->name))
            out->refusal = yk_refusal_at(i);
    return out->option || out->needless || out->refusal;
}

yk_option_kind yk_kind_of(yk_option_name meaning)
{
    if (meaning.refusal || meaning.choice)
        return YK_BOOL;
    return meaning.option ? meaning.option->kind : meaning.needless->option.kind;
}

int yk_option_look_up(const char *typed, yk_option_name *out)
{
    char name[YK_LONGEST_OPTION_NAME + 1];
    snprintf(name, sizeof name, "%s", typed);
    for (char *dash; (dash = strchr(name, '-'));)
        *dash = '_';

    *out = (yk_option_name){0};
    if (find(name, out))
        return YOKE_OK;
    out->negated = true;
    if (!strncmp(name, "no_", 3) && find(name + 3, out) && yk_kind_of(*out) == YK_BOOL)
        return YOKE_OK;
    const char *suggestion = yk_suggest_option(name);
    if (suggestion)
        return yk_fail(YOKE_EINVALID, "unknown option --%s; did you mean --%s?", typed, suggestion);
    return yk_fail(YOKE_EINVALID, "unknown option --%s; `yoke COMMAND -h` lists the options",
                   typed);
}
