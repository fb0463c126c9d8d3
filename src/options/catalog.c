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

enum { LONGEST_NAME = 63 };

#define TYPE_BOOL .info.type = "bool", .kind = YK_BOOL
#define TYPE_INT(from, to) .info.type = "int", .kind = YK_INT, .least = (from), .most = (double)(to)
#define TYPE_NUMBER(from, to) \
    .info.type = "number", .kind = YK_NUMBER, .least = (from), .most = (to)
#define TYPE_SIZE .info.type = "size", .kind = YK_SIZE
#define TYPE_TEXT .info.type = "text", .kind = YK_TEXT
#define TYPE_LIST .info.type = "list", .kind = YK_LIST_OF_TEXT
#define TYPE_CHOICE(choices) .info.type = (choices), .kind = YK_CHOICE

#define ENTRY(field, type, default_text, users, heading, help_text) \
    {.info.name = #field,                                           \
     .info.default_value = (default_text),                          \
     .info.group = (heading),                                       \
     .info.help = (help_text),                                      \
     .commands = (users),                                           \
     .offset = offsetof(yoke_options, field),                       \
     TYPE_##type},

const yk_option yk_option_table[YK_OPTION_COUNT] = {YK_OPTIONS(ENTRY)};

static const struct {
    const char *old_name, *name;
} aliases[] = {
    {"evaluation_strategy", "eval_strategy"},
    {"no_cuda", "use_cpu"},
    {"use_auth_token", "token"},
    {"generation_num_beams", "num_beams"},
    {"text_column_name", "text_column"},
    {"label_column_name", "label_column"},
    {"summary_column", "target_column"},
    {"max_length", "max_seq_length"},
};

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

static size_t edit_distance(const char *typed, const char *name)
{
    size_t row[LONGEST_NAME + 1], length = strlen(typed);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; name[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (name[i] != typed[j - 1]);
            diagonal = row[j];
            row[j] = YK_MIN(replaced, 1 + YK_MIN(row[j], row[j - 1]));
        }
    }
    return row[length];
}

static const char *nearest_name(const char *typed)
{
    const char *nearest = NULL;
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < YK_OPTION_COUNT || yk_refusal_at(i - YK_OPTION_COUNT); i++) {
        bool works = i < YK_OPTION_COUNT;
        const char *name =
            works ? yk_option_table[i].info.name : yk_refusal_at(i - YK_OPTION_COUNT)->name;
        /* People shorten names, so "epochs" is nearer to num_train_epochs than its letters say. */
        size_t distance = edit_distance(typed, name);
        if (works && strlen(typed) > 3 && strstr(name, typed))
            distance = YK_MIN(distance, 2);
        if (distance < best) {
            best = distance;
            nearest = name;
        }
    }
    return nearest;
}

static bool find(const char *name, yk_option_name *out)
{
    for (size_t i = 0; i < YK_COUNT(aliases); i++)
        if (!strcmp(name, aliases[i].old_name))
            name = aliases[i].name;
    for (size_t i = 0; i < YK_OPTION_COUNT; i++)
        if (!strcmp(name, yk_option_table[i].info.name))
            out->option = &yk_option_table[i];
    for (size_t i = 0; yk_refusal_at(i); i++)
        if (!strcmp(name, yk_refusal_at(i)->name))
            out->refusal = yk_refusal_at(i);
    return out->option || out->refusal;
}

int yk_option_look_up(const char *typed, yk_option_name *out)
{
    char name[LONGEST_NAME + 1];
    snprintf(name, sizeof name, "%s", typed);
    for (char *dash; (dash = strchr(name, '-'));)
        *dash = '_';

    *out = (yk_option_name){0};
    if (find(name, out))
        return YOKE_OK;
    out->negated = true;
    if (!strncmp(name, "no_", 3) && find(name + 3, out) &&
        (out->refusal || out->option->kind == YK_BOOL))
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, "unknown option --%s; did you mean --%s?", typed,
                   nearest_name(name));
}
