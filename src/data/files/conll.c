#include "data/files/conll.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "data/files/cells.h"
#include "data/files/location.h"

enum { SAMPLED_LINES = 1000, CONLL_U_WIDTH = 10 };

typedef struct {
    yk_text text; /* without white space at its end */
    yk_text cells[YK_MOST_CONLL_COLUMNS];
    size_t width; /* 0 if it is blank. It may be more than `cells` holds */
    bool has_tabs;
} split_line;

static bool starts_with(yk_text text, const char *start)
{
    return text.size >= strlen(start) && !memcmp(text.data, start, strlen(start));
}

/* At tabs if it has any, so that a word may hold a space. */
static void split(yk_text text, split_line *line)
{
    const yk_text trimmed = yk_trim(text);
    const char *at = text.data, *end = trimmed.size ? trimmed.data + trimmed.size : at;
    line->text = (yk_text){at, (size_t)(end - at)};
    line->has_tabs = memchr(at, '\t', line->text.size) != NULL;
    line->width = 0;
    while (at < end) {
        const char *gap = memchr(at, line->has_tabs ? '\t' : ' ', (size_t)(end - at));
        const yk_text cell = {at, (size_t)((gap ? gap : end) - at)}, bare = yk_trim(cell);
        if (cell.size && line->width < YK_MOST_CONLL_COLUMNS)
            line->cells[line->width] = bare.size ? bare : cell;
        line->width += cell.size > 0;
        at = gap ? gap + 1 : end;
    }
}

static bool is_among(yk_text word, const char *const *words)
{
    for (; *words; words++)
        if (word.size == strlen(*words) && !strncasecmp(word.data, *words, word.size))
            return true;
    return false;
}

static bool is_header(const split_line *line)
{
    static const char *const words[] = {"token", "tokens", "word", "words", NULL};
    static const char *const tags[] = {"tag", "tags",    "label",    "labels",
                                       "ner", "ner_tag", "ner_tags", NULL};
    return line->width <= YK_MOST_CONLL_COLUMNS && is_among(line->cells[0], words) &&
           is_among(line->cells[line->width - 1], tags);
}

static bool ends_sentence(const split_line *line)
{
    return !line->width || starts_with(line->cells[0], "-DOCSTART-");
}

/* Of IOB2, IOBES or BILOU. */
static bool is_iob_tag(yk_text cell)
{
    return cell.size == 1 ? *cell.data == 'O' || *cell.data == 'B' || *cell.data == 'I'
                          : *cell.data && strchr("BIESLUM", *cell.data) && cell.data[1] == '-';
}

/* Counts of lines. Those from `regular` on count only lines as wide as the first. */
typedef struct {
    size_t blank, filled, regular, numbered;
    size_t with_phrase; /* or with a list, as a table's row may be */
    size_t with_tag[YK_MOST_CONLL_COLUMNS], with_entity[YK_MOST_CONLL_COLUMNS];
} tally;

static void count_line(tally *t, const split_line *line)
{
    bool has_phrase = false;
    for (size_t i = 0; i < YK_MIN(line->width, YK_MOST_CONLL_COLUMNS); i++) {
        const yk_text cell = line->cells[i];
        t->with_tag[i] += is_iob_tag(cell);
        t->with_entity[i] += is_iob_tag(cell) && cell.size > 2;
        has_phrase |= memchr(cell.data, ' ', cell.size) || starts_with(cell, "['") ||
                      starts_with(cell, "[\"") || starts_with(cell, "\"[");
    }
    t->regular++;
    t->numbered += isdigit((uint8_t)*line->cells[0].data) != 0;
    t->with_phrase += has_phrase;
}

static void take_sample(yk_conll *conll, yk_text start, tally *t)
{
    for (size_t at = 0, size; at < start.size && t->filled < SAMPLED_LINES; at += size + 1) {
        const char *end = memchr(start.data + at, '\n', start.size - at);
        split_line line = {0};
        size = end ? (size_t)(end - start.data) - at : start.size - at;
        split((yk_text){start.data + at, size}, &line);
        if (ends_sentence(&line)) {
            t->blank += t->filled > 0;
        } else if (!conll->width && !conll->has_header && is_header(&line)) {
            conll->has_header = true;
        } else if (*line.text.data != '#') {
            if (!t->filled++) {
                conll->width = line.width;
                conll->has_tabs = line.has_tabs;
            }
            if (line.width == conll->width)
                count_line(t, &line);
        }
    }
}

static bool has_iob_tags(const tally *t, size_t column)
{
    return column < YK_MOST_CONLL_COLUMNS && t->with_entity[column] &&
           10 * t->with_tag[column] >= 9 * t->regular;
}

static void name(yk_conll *conll, size_t column, const char *key)
{
    snprintf(conll->keys[column], sizeof conll->keys[column], "%s", key);
}

/* As the data sets on the Hub do. Returns the column of "ner_tags", or the width without one. */
static size_t name_columns(yk_conll *conll, const tally *t)
{
    static const char *const conll_u[CONLL_U_WIDTH] = {"id",    "tokens", "lemmas", "upos", "xpos",
                                                       "feats", "head",   "deprel", "deps", "misc"};
    const size_t width = conll->width;
    size_t words = conll->is_numbered, tags = width - 1;
    if (conll->is_numbered && width == CONLL_U_WIDTH) {
        for (size_t i = 0; i < width; i++)
            name(conll, i, conll_u[i]);
        return width;
    }
    if (conll->is_numbered && width > 3)
        for (tags = 2; tags < width && !has_iob_tags(t, tags);)
            tags++;
    if (width == 2 && has_iob_tags(t, 0) && !has_iob_tags(t, 1)) {
        words = 1;
        tags = 0;
    }
    for (size_t i = 0; i < width; i++)
        snprintf(conll->keys[i], sizeof conll->keys[i], "column_%hhu", (uint8_t)(i + 1));
    if (!conll->is_numbered && (width == 3 || width == 4)) {
        name(conll, 1, "pos_tags");
        name(conll, 2, "chunk_tags");
    }
    if (tags < width)
        name(conll, tags, "ner_tags");
    name(conll, words, "tokens");
    return tags;
}

void yk_conll_examine(yk_conll *conll, yk_text start)
{
    tally t = {0};
    *conll = (yk_conll){0};
    take_sample(conll, start, &t);
    if (!conll->width || conll->width > YK_MOST_CONLL_COLUMNS)
        return;
    conll->is_numbered = conll->width > 2 && t.numbered == t.regular;
    size_t tags = name_columns(conll, &t);
    if (conll->width < 2 || 4 * t.regular < 3 * t.filled)
        return;
    bool has_sentences = t.blank && t.filled >= 2 * t.blank && conll->width <= 4;
    conll->is_evident = has_iob_tags(&t, tags) && 2 * t.with_phrase <= t.regular;
    conll->is_plausible =
        conll->is_evident || (4 * t.with_phrase <= t.regular && (conll->has_tabs || has_sentences));
}

/* "#" and "#tag" are also words. */
static bool is_comment(const yk_conll *conll, const split_line *line)
{
    return *line->text.data == '#' &&
           (conll->is_numbered || line->width != conll->width || starts_with(line->text, "# id ") ||
            memmem(line->text.data, line->text.size, " = ", 3) ||
            (conll->has_tabs && !line->has_tabs));
}

/* CoNLL-U gives the contraction of words 1 and 2 the id 1-2, and an unspoken word one like 2.1. */
static bool is_word(const yk_conll *conll, const split_line *line)
{
    const yk_text id = line->cells[0];
    return conll->width != CONLL_U_WIDTH || !conll->is_numbered ||
           (!memchr(id.data, '-', id.size) && !memchr(id.data, '.', id.size));
}

static int add_word(const yk_conll *conll, const split_line *line, json_t *record)
{
    if (line->width > YK_MOST_CONLL_COLUMNS)
        return yk_fail(YOKE_EINVALID, "the line has over %d columns; give each word a line",
                       YK_MOST_CONLL_COLUMNS);
    if (line->width != conll->width)
        return yk_fail(YOKE_EINVALID,
                       "the line has %zu column%s, and the first word's has %zu; give each word a "
                       "line with all its tags, and put tabs between them if a word has a space",
                       line->width, line->width == 1 ? "" : "s", conll->width);
    for (size_t i = conll->is_numbered; i < line->width; i++) {
        if (!json_object_get(record, conll->keys[i]))
            YK_TRY(yk_json_put(record, conll->keys[i], json_array()));
        YK_TRY(yk_json_push(json_object_get(record, conll->keys[i]),
                            json_stringn_nocheck(line->cells[i].data, line->cells[i].size)));
    }
    return YOKE_OK;
}

int yk_conll_next(yk_conll *conll, yk_window *w, json_t **record, size_t *first_line)
{
    *record = NULL;
    for (size_t size = 0; size < YK_LARGEST_RECORD;) {
        const yk_location location = {.path = w->path, .line = w->line};
        yk_text text;
        split_line line = {0};
        YK_TRY(yk_window_take_line(w, &text));
        split(text, &line);
        if (!text.size || (*record && ends_sentence(&line)))
            return YOKE_OK;
        if (ends_sentence(&line) || (!*record && is_comment(conll, &line)) ||
            !is_word(conll, &line))
            continue;
        if (conll->has_header) {
            conll->has_header = false;
            continue;
        }
        if (!*record) {
            *record = json_object();
            *first_line = location.line;
        }
        YK_TRY(yk_blame(location, add_word(conll, &line, *record)));
        size += text.size;
    }
    return yk_fail(YOKE_EINVALID,
                   "%s, line %zu: the sentence is over %d MiB; put a blank line after each one",
                   w->path, *first_line, YK_LARGEST_RECORD >> 20);
}
