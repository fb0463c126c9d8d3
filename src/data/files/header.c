#include "data/files/header.h"

#include <stdio.h>
#include <utf8proc.h>

#include "data/files/column_names.h"

enum { SAMPLED_ROWS = 64, LOWEST_HEADER = 12, LONGEST_NAME = 200 };

enum { COLUMN_OPTIONS = 7 };

static const char *named_column(const yoke_options *o, size_t index)
{
    const char *names[COLUMN_OPTIONS] = {o->text_column,    o->text_pair_column, o->label_column,
                                         o->source_column,  o->target_column,    o->weight_column,
                                         o->messages_column};
    return names[index];
}

bool yk_names_columns(const yoke_options *options)
{
    for (size_t i = 0; i < COLUMN_OPTIONS; i++)
        if (named_column(options, i) && (i || !YK_CHOSEN(options, text_column, "text")))
            return true;
    return false;
}

/* "" for what is not text. */
static char *folded(yk_text name)
{
    utf8proc_uint8_t *result;
    name = yk_trim(name);
    /* NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags */
    utf8proc_ssize_t length =
        utf8proc_map((const uint8_t *)name.data, (utf8proc_ssize_t)name.size, &result,
                     UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD | UTF8PROC_STRIPCC);
    /* NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange) */
    if (length == UTF8PROC_ERROR_NOMEM)
        yk_error_set("out of memory");
    return length >= 0 || length == UTF8PROC_ERROR_NOMEM ? (char *)result : yk_format("%s", "");
}

static bool is_usual(const char *key)
{
    char between_bars[32];
    snprintf(between_bars, sizeof between_bars, "|%s|", key);
    return !strchr(key, '|') && strlen(key) + 2 < sizeof between_bars &&
           strstr("|" YK_USUAL_NAMES "|", between_bars);
}

int yk_column_key(yk_text name, const yoke_options *options, char **key, bool *is_known)
{
    *key = folded(name);
    if (!*key)
        return YOKE_ENOMEM;
    *is_known = is_usual(*key);
    for (size_t i = 0; i < COLUMN_OPTIONS; i++) {
        const char *given = named_column(options, i);
        YK_AUTO_FREE char *wanted = given ? folded((yk_text){given, strlen(given)}) : NULL;
        if (given && (!wanted || !strcmp(wanted, *key))) {
            free(*key);
            *is_known = true;
            *key = wanted ? yk_format("%s", given) : NULL;
            break;
        }
    }
    return *key ? YOKE_OK : YOKE_ENOMEM;
}

typedef struct {
    size_t offset, width, filled, known;
    size_t unnamed; /* empty cells at its start, as pandas leaves above its index */
} sampled_row;

typedef struct {
    sampled_row rows[SAMPLED_ROWS];
    size_t count;
} sample;

static int describe(const yk_cells *cells, const yoke_options *options, sampled_row *row)
{
    row->width = cells->problem ? 0 : cells->ends.count;
    for (size_t i = 0; i < row->width; i++) {
        YK_AUTO_FREE char *key = NULL;
        yk_text cell = yk_trim(yk_cell(cells, i));
        bool is_known = false;
        row->filled += cell.size > 0;
        row->unnamed += !row->filled;
        if (options && cell.size && cell.size <= LONGEST_NAME)
            YK_TRY(yk_column_key(cell, options, &key, &is_known));
        row->known += is_known;
    }
    return YOKE_OK;
}

/* The first rows that are not empty. */
static int take_sample(yk_text text, char separator, const yoke_options *options, sample *s)
{
    yk_cells cells = {0};
    int status = YOKE_OK;
    for (size_t at = 0; !status && at < text.size && s->count < SAMPLED_ROWS; at += cells.size) {
        sampled_row *row = &s->rows[s->count];
        *row = (sampled_row){.offset = at};
        status = yk_cells_split(&cells, (yk_text){text.data + at, text.size - at}, true,
                                (yk_dialect){.separator = separator});
        if (!status)
            status = describe(&cells, s->count < LOWEST_HEADER ? options : NULL, row);
        s->count += row->filled || cells.problem;
    }
    yk_cells_release(&cells);
    return status;
}

static size_t count_alike(const sample *s, size_t header)
{
    size_t count = 0;
    for (size_t i = header; i < s->count; i++)
        count += s->rows[i].width == s->rows[header].width;
    return count;
}

/* A title has fewer cells than the header, unless names leave no doubt. */
static size_t choose_header(const sample *s)
{
    size_t best = 0, most_filled = 0;
    for (size_t i = 1; i < YK_MIN(s->count, LOWEST_HEADER); i++) {
        const sampled_row *row = &s->rows[i], *chosen = &s->rows[best];
        const sampled_row *above = row - 1;
        bool has_index = above->unnamed + above->filled == above->width;
        most_filled = YK_MAX(most_filled, has_index ? above->width : above->filled);
        bool is_wider = row->filled > most_filled, is_lone = row->width == 1 && i <= 3;
        if (row->known > chosen->known && (is_wider || is_lone || row->known > 1))
            best = i;
        if (!chosen->known && is_wider && most_filled == 1 && row->filled == row->width &&
            4 * count_alike(s, i) >= 3 * (s->count - i) && i + 1 < s->count)
            best = i;
    }
    return best;
}

/* From the first row that shows it. */
static int find_quoting(yk_text text, size_t at, yk_dialect *dialect)
{
    yk_cells cells = {0};
    int status = YOKE_OK;
    do {
        status = yk_cells_split(&cells, (yk_text){text.data + at, text.size - at}, false, *dialect);
        dialect->quoting = cells.size ? cells.quoting : YK_QUOTES_UNKNOWN;
        at += cells.size;
    } while (!status && cells.size && !dialect->quoting);
    yk_cells_release(&cells);
    return status;
}

int yk_header_find(yk_text start, char usual, const yoke_options *options, yk_table_header *header)
{
    const char separators[] = {usual, '\t', ';', ',', '|'};
    bool is_declared = start.size > 5 && !memcmp(start.data, "sep=", 4) && start.data[5] == '\n';
    size_t skipped = is_declared ? 6 : 0, best = 0;
    *header = (yk_table_header){.dialect.separator = usual, .offset = skipped};
    for (size_t i = 0; i < (is_declared ? 1 : YK_COUNT(separators)); i++) {
        sample s = {0};
        char separator = (char)(is_declared ? start.data[4] : separators[i]);
        YK_TRY(take_sample((yk_text){start.data + skipped, start.size - skipped}, separator,
                           options, &s));
        size_t index = choose_header(&s);
        const sampled_row *row = &s.rows[index];
        size_t score =
            1 + row->known * 2 * SAMPLED_ROWS + (row->width > 1 ? count_alike(&s, index) : 0);
        if (score > best)
            *header = (yk_table_header){
                {(char)(row->width == 1 ? '\n' : separator), row->width, YK_QUOTES_UNKNOWN},
                skipped + row->offset,
                row->known};
        best = YK_MAX(best, score);
    }
    return header->dialect.separator == '\t' ? find_quoting(start, header->offset, &header->dialect)
                                             : YOKE_OK;
}
