#include "data/files/formats.h"

#include <string.h>

#include "base/log.h"
#include "data/files/json_text.h"

#define THROUGH_PYTHON(call) \
    "load it with datasets." call " and give that to yoke.Trainer, or write it with .to_json()"

int yk_refuse_by_name(const char *path)
{
    static const struct {
        const char *endings[4], *kind, *remedy;
    } formats[] = {
        {{".parquet"}, "a Parquet file", THROUGH_PYTHON("Dataset.from_parquet()")},
        {{".arrow"}, "an Arrow file", THROUGH_PYTHON("Dataset.from_file() or load_from_disk()")},
        {{".xlsx", ".xls", ".ods"}, "a spreadsheet", "save it as CSV"},
        {{".docx", ".doc", ".odt", ".rtf"}, "a formatted document", "save it as plain text"},
        {{".pdf"}, "a PDF", "save its text in a .txt file"},
    };
    for (size_t i = 0; i < YK_COUNT(formats); i++)
        for (size_t j = 0; j < YK_COUNT(formats[i].endings) && formats[i].endings[j]; j++)
            if (yk_is_named_as(path, formats[i].endings[j]))
                return yk_fail(YOKE_EUNSUPPORTED, "%s is %s; %s", path, formats[i].kind,
                               formats[i].remedy);
    return YOKE_OK;
}

static bool starts_with_json(yk_text start)
{
    json_auto_t *record = NULL;
    size_t lines = 0;
    const char *text = start.data + strspn(start.data, " \t\n"), *next = text + (*text != '\0');
    bool is_spread = *text == '{' && *next == '\n';
    next += strspn(next, " \t\n");
    if (*text == '[' && *next == '{')
        return next[1 + strspn(next + 1, " \t\n")] == '"';
    if (*text != '{' || *next != '"')
        return false;
    size_t length = strcspn(text, "\n");
    return is_spread || !text[length] || !yk_record_parse((yk_text){text, length}, &record, &lines);
}

/* CoNLL files are as often named .txt or .tsv. */
static bool is_conll(const yk_conll *conll, const yoke_options *options)
{
    return YK_CHOSEN(options, task, "token-classification")
               ? conll->is_plausible
               : YK_CHOSEN(options, task, "auto") && conll->is_evident;
}

/* For a file that is named .txt, or has no known extension. */
static void choose_by_start(const yk_window *w, const yoke_options *options, yk_file_format *format)
{
    const yk_table_header *header = &format->header;
    bool is_json = starts_with_json(w->ahead), wants_columns = yk_names_columns(options);
    bool is_table = header->known > (header->offset > 0) && header->dialect.width > 1;
    if (format->kind == YK_PLAIN && !wants_columns && (is_json || is_table))
        yk_log_warning("%s is read as plain text, though it starts like %s; to read its records, "
                       "add --file_format %s",
                       w->path, is_json ? "JSON" : "a table", is_json ? "json" : "csv");
    else if (is_json || is_table || (wants_columns && header->known))
        format->kind = is_json ? YK_JSON : YK_CSV;
    else
        format->kind = YK_PLAIN;
}

int yk_choose_format(const yk_window *w, const yoke_options *options, yk_file_format *format)
{
    bool is_chosen = !YK_CHOSEN(options, file_format, "auto");
    yk_file_kind kind = !is_chosen                                 ? yk_kind_of_name(w->path)
                        : YK_CHOSEN(options, file_format, "text")  ? YK_PLAIN
                        : YK_CHOSEN(options, file_format, "json")  ? YK_JSON
                        : YK_CHOSEN(options, file_format, "conll") ? YK_CONLL
                                                                   : YK_CSV;
    bool may_be_conll = !is_chosen && (kind == YK_PLAIN || kind == YK_TSV || kind == YK_UNNAMED);
    if (kind == YK_CONLL || may_be_conll)
        yk_conll_examine(&format->conll, w->ahead);
    format->kind = may_be_conll && is_conll(&format->conll, options) ? YK_CONLL : kind;
    if (format->kind == YK_JSON || format->kind == YK_CONLL || (is_chosen && kind == YK_PLAIN))
        return YOKE_OK;
    YK_TRY(yk_header_find(w->ahead, kind == YK_TSV ? '\t' : ',', options, &format->header));
    if (kind != YK_CSV && kind != YK_TSV)
        choose_by_start(w, options, format);
    return YOKE_OK;
}
