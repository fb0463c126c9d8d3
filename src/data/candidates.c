#include "data/candidates.h"

#include "data/files/column_names.h"

typedef bool column_test(const yk_column_profile *column);

const char *yk_find_column(const yk_reading *reading, const char *names)
{
    const yk_column_profile *column = yk_column_among(&reading->columns, names);
    return column ? column->name : NULL;
}

static bool is_taken(const yk_reading *reading, const char *name)
{
    const yoke_options *o = reading->options;
    const yk_fields *f = &reading->fields;
    const char *const taken[] = {
        o->text_column,   o->text_pair_column, o->label_column, o->source_column,
        o->target_column, o->weight_column,    f->text,         f->pair,
        f->label};
    for (size_t i = 0; i < YK_COUNT(taken); i++)
        if (taken[i] && !strcmp(taken[i], name))
            return true;
    return false;
}

/* `names` may be NULL, for any. */
static yk_candidates gather(const yk_reading *reading, const char *names, column_test *test)
{
    yk_candidates found = {0};
    for (size_t i = 0; i < reading->columns.count && found.count < YK_MOST_CANDIDATES; i++) {
        const yk_column_profile *column = &reading->columns.items[i];
        if (test(column) && !is_taken(reading, column->name) &&
            (!names || yk_name_is_among(column->name, names)))
            found.names[found.count++] = column->name;
    }
    return found;
}

static bool may_be_named_label(const yk_column_profile *column)
{
    return column->is_short && column->content != YK_HOLDS_NOTHING &&
           column->content != YK_HOLDS_MESSAGES;
}

static bool is_named_label(const yk_column_profile *column)
{
    return may_be_named_label(column) &&
           yk_name_is_among(column->name, YK_LABEL_NAMES "|" YK_CLASS_NAMES "|" YK_TOPIC_NAMES);
}

static bool is_text(const yk_column_profile *column)
{
    return column->content == YK_HOLDS_TEXT && !column->is_nested && !is_named_label(column);
}

static bool is_nested_text(const yk_column_profile *column)
{
    return column->content == YK_HOLDS_TEXT && column->is_nested;
}

static bool is_repeated_text(const yk_column_profile *column)
{
    return column->content == YK_HOLDS_CLASSES && column->is_string && !is_named_label(column);
}

static bool is_any(const yk_column_profile *column)
{
    (void)column;
    return true;
}

yk_candidates yk_text_candidates(const yk_reading *reading)
{
    if (reading->columns.count == 1)
        return gather(reading, NULL, is_any);
    column_test *const tests[] = {is_text, is_nested_text, is_repeated_text};
    yk_candidates found = {0};
    for (size_t i = 0; i < YK_COUNT(tests) && !found.count; i++)
        found = gather(reading, NULL, tests[i]);
    return found;
}

static bool is_list(const yk_column_profile *column)
{
    return column->content == YK_HOLDS_WORDS ||
           (column->content == YK_HOLDS_OTHER && strcasestr(column->name, "tag") != NULL);
}

yk_candidates yk_tag_candidates(const yk_reading *reading)
{
    return gather(reading, NULL, is_list);
}

static bool is_filled(const yk_column_profile *column)
{
    return column->content != YK_HOLDS_NOTHING;
}

/* Under a usual name it may be JSON within a string. */
static bool is_conversation(const yk_column_profile *column)
{
    if (yk_name_is_among(column->name, "messages"))
        return true;
    return column->content == YK_HOLDS_MESSAGES &&
           !yk_name_is_among(column->name, YK_PROMPT_NAMES "|" YK_ANSWER_NAMES "|history");
}

yk_candidates yk_message_candidates(const yk_reading *reading)
{
    yk_candidates usual = gather(reading, YK_MESSAGE_NAMES, is_conversation);
    return usual.count ? usual : gather(reading, NULL, is_conversation);
}

yk_candidates yk_prompt_candidates(const yk_reading *reading)
{
    yk_candidates prompts = gather(reading, YK_PROMPT_NAMES, is_filled);
    if (prompts.count)
        return prompts;
    /* "source" may also say where a record is from. */
    yk_candidates inputs = gather(reading, YK_INPUT_NAMES, is_filled);
    yk_candidates texts = gather(reading, YK_INPUT_NAMES, is_text);
    return texts.count || yk_find_column(reading, YK_DOCUMENT_NAMES) ? texts : inputs;
}

yk_candidates yk_answer_candidates(const yk_reading *reading)
{
    return gather(reading, YK_ANSWER_NAMES, is_filled);
}

yk_candidates yk_named_label_candidates(const yk_reading *reading, const char *names)
{
    return gather(reading, names, may_be_named_label);
}

static bool may_be_label(const yk_column_profile *column)
{
    bool holds_labels = column->content == YK_HOLDS_CLASSES || column->content == YK_HOLDS_NUMBERS;
    return is_named_label(column) || (holds_labels && column->varies && !column->is_nested);
}

yk_candidates yk_label_candidates(const yk_reading *reading)
{
    return gather(reading, NULL, may_be_label);
}

bool yk_holds_ids(const yk_reading *reading)
{
    return yk_json_field(reading->first, "input_ids") && !reading->options->text_column &&
           !reading->options->source_column;
}

bool yk_options_name_columns(const yoke_options *options)
{
    return options->text_column || options->label_column || options->source_column ||
           options->target_column || options->messages_column;
}
