#include "data/columns.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

#include "data/files/cells.h"

enum { LONGEST_CLASS_NAME = 64, MOST_WORDS_IN_A_CLASS = 4 };
enum { SHORTEST_PROSE = 24, FEWEST_WORDS_IN_PROSE = 3 };

/* Counts of one column's values in the sample. */
typedef struct {
    size_t filled, strings, numbers, booleans, codes, phrases, word_lists, message_lists;
    size_t rising; /* whole numbers above the one before */
    double last_number;
    bool has_long_value;
    yk_text first_text; /* in the sample */
    bool has_other_texts;
    json_t *distinct; /* a key for each value, until one is long */
} tally;

typedef struct {
    yk_columns *columns;
    YK_LIST(tally) tallies;
    json_t *places; /* each column's name, to its index */
} profiler;

const yk_column_profile *yk_column_named(const yk_columns *columns, const char *name)
{
    const yk_column_profile *found = NULL;
    for (size_t i = 0; name && i < columns->count; i++) {
        if (!strcmp(columns->items[i].name, name))
            return &columns->items[i];
        if (!found && !strcasecmp(columns->items[i].name, name))
            found = &columns->items[i];
    }
    return found;
}

const yk_column_profile *yk_column_among(const yk_columns *columns, const char *names)
{
    const yk_column_profile *found = NULL;
    yk_listed_name name;
    while (!found && yk_next_name(&names, &name))
        found = yk_column_named(columns, name.text);
    return found;
}

static bool names_identifiers(const char *name, const tally *t)
{
    const char *last_word = name + strlen(name);
    while (last_word > name && !strchr("_-. ", last_word[-1]))
        last_word--;
    size_t length = strlen(name);
    /* "tweetid", but not "valid". */
    bool ends_with_id = length > 2 && !strcasecmp(name + length - 2, "id") && !t->has_long_value &&
                        2 * json_object_size(t->distinct) > t->filled;
    return ends_with_id || !strncasecmp(name, "unnamed: ", 9) ||
           !strncmp(name, "__index_level_", 14) ||
           yk_name_is_among(name, "#|index|level_0|row|no|filename|created_at|updated_at") ||
           yk_name_is_among(last_word, "id|idx|uid|uuid|guid|url|hash|date|timestamp");
}

/* Such as "talk_17", a date, a hash or an address. */
static bool is_code(yk_text text)
{
    size_t digits = 0, letters = 0, spaces = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte > 127)
            return false;
        digits += isdigit(byte) != 0;
        letters += isalpha(byte) != 0;
        spaces += isspace(byte) != 0;
    }
    bool is_address = memmem(text.data, text.size, "://", 3) != NULL;
    return spaces ? digits > letters : digits || is_address;
}

/* Of its start, which is enough to tell a name from a sentence. */
static size_t count_words(yk_text text)
{
    size_t words = 1;
    for (size_t i = 0; i < text.size && i < LONGEST_CLASS_NAME; i++)
        words += text.data[i] == ' ';
    return words;
}

static int note_distinct(tally *t, yk_text key)
{
    if (!t->distinct)
        t->distinct = json_object();
    return json_object_setn_nocheck(t->distinct, key.data, key.size, json_true()) == 0
               ? YOKE_OK
               : yk_fail(YOKE_ENOMEM, "out of memory");
}

static int note_number(tally *t, double number)
{
    char digits[32];
    t->rising += number == floor(number) && (t->numbers == 0 || number > t->last_number);
    t->last_number = number;
    t->numbers++;
    int size = snprintf(digits, sizeof digits, "%.17g", number);
    return note_distinct(t, (yk_text){digits, (size_t)size});
}

static int note_string(tally *t, yk_text text, bool is_cell)
{
    double number;
    t->strings++;
    if (is_cell && yk_cell_number(text, &number) != YK_NOT_A_NUMBER)
        return note_number(t, number);
    t->codes += is_code(text);
    if (!t->first_text.data)
        t->first_text = text;
    t->has_other_texts |=
        text.size != t->first_text.size || memcmp(text.data, t->first_text.data, text.size) != 0;
    size_t words = count_words(text);
    t->phrases += text.size >= SHORTEST_PROSE || words >= FEWEST_WORDS_IN_PROSE;
    t->has_long_value |= text.size > LONGEST_CLASS_NAME || words > MOST_WORDS_IN_A_CLASS;
    return t->has_long_value ? YOKE_OK : note_distinct(t, text);
}

static int note_value(tally *t, const json_t *value, bool is_cell)
{
    yk_text text = {json_string_value(value), json_string_length(value)};
    const json_t *item = json_array_get(value, 0);
    if (json_is_null(value) || (text.data && yk_is_blank(text)) || (json_is_array(value) && !item))
        return YOKE_OK;
    t->filled++;
    t->word_lists += json_is_string(item);
    t->message_lists += json_object_get(item, "role") || json_object_get(item, "from");
    t->booleans += json_is_boolean(value);
    if (json_is_boolean(value))
        return note_distinct(t, (yk_text){json_is_true(value) ? "t" : "f", 1});
    if (json_is_number(value))
        return note_number(t, json_number_value(value));
    return text.data ? note_string(t, yk_trim(text), is_cell) : YOKE_OK;
}

static int note_field(profiler *p, const char *name, const json_t *value, bool is_nested,
                      bool is_cell)
{
    if (!json_object_get(p->places, name)) {
        YK_TRY(yk_json_put_bytes(p->places, name, json_integer((json_int_t)p->columns->count)));
        YK_TRY(yk_list_push(&p->tallies, (tally){0}));
        YK_TRY(yk_list_push(p->columns, (yk_column_profile){.is_nested = is_nested}));
        if (!(p->columns->items[p->columns->count - 1].name = yk_format("%s", name)))
            return YOKE_ENOMEM;
    }
    size_t index = (size_t)json_integer_value(json_object_get(p->places, name));
    return index < p->tallies.count ? note_value(&p->tallies.items[index], value, is_cell)
                                    : YOKE_OK;
}

static int note_record(profiler *p, json_t *record, bool is_table)
{
    const char *key, *inner_key;
    json_t *value, *inner;
    json_object_foreach (record, key, value) {
        YK_TRY(note_field(p, key, value, false, is_table));
        json_object_foreach (value, inner_key, inner) {
            YK_AUTO_FREE char *name = yk_format("%s.%s", key, inner_key);
            YK_TRY(name ? note_field(p, name, inner, true, false) : YOKE_ENOMEM);
        }
    }
    return YOKE_OK;
}

static yk_content content_of(const char *name, const tally *t)
{
    if (t->filled == 0)
        return YK_HOLDS_NOTHING;
    if (t->message_lists || t->word_lists)
        return t->message_lists ? YK_HOLDS_MESSAGES : YK_HOLDS_WORDS;
    if (!t->strings && !t->numbers && !t->booleans)
        return YK_HOLDS_OTHER;
    if (names_identifiers(name, t) || (t->rising == t->filled && t->filled > 2))
        return YK_HOLDS_IDENTIFIERS;
    if (t->numbers == t->filled)
        return YK_HOLDS_NUMBERS;
    if (t->booleans || (!t->has_long_value && 2 * json_object_size(t->distinct) <= t->filled))
        return YK_HOLDS_CLASSES;
    return t->codes + t->numbers == t->filled ? YK_HOLDS_IDENTIFIERS : YK_HOLDS_TEXT;
}

static int profile(profiler *p, const yk_source *source)
{
    if (!source->items.has_records) {
        json_auto_t *line = json_pack("{ss}", "text", "a line");
        YK_TRY(line ? note_record(p, line, false) : yk_fail(YOKE_ENOMEM, "out of memory"));
    }
    for (size_t i = 0; i < source->sample.count; i++) {
        const yk_item *item = &source->sample.items[i];
        YK_TRY(note_record(p, item->record, item->location.separator != 0));
    }
    for (size_t i = 0; i < p->tallies.count; i++) {
        const tally *t = &p->tallies.items[i];
        yk_column_profile *column = &p->columns->items[i];
        column->content = content_of(column->name, t);
        column->is_string = t->strings > 0;
        column->is_numeric = t->numbers == t->filled;
        column->is_short = !t->has_long_value;

        column->is_prose = column->content == YK_HOLDS_TEXT && 2 * t->phrases >= t->filled;
        column->is_constant = t->filled > 1 && !t->has_other_texts;
        column->varies = json_object_size(t->distinct) > 1 || !source->is_all_sampled;
    }
    return YOKE_OK;
}

int yk_columns_profile(const yk_source *source, yk_columns *columns)
{
    json_auto_t *places = json_object();
    profiler p = {.columns = columns, .places = places};
    int status = profile(&p, source);
    for (size_t i = 0; i < p.tallies.count; i++)
        json_decref(p.tallies.items[i].distinct);
    free(p.tallies.items);
    return status;
}

void yk_columns_release(yk_columns *columns)
{
    for (size_t i = 0; i < columns->count; i++)
        free(columns->items[i].name);
    free(columns->items);
}
