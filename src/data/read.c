#include "data/read.h"

#include "base/file.h"
#include "base/log.h"
#include "base/system.h"
#include "data/cache.h"
#include "data/record.h"

static bool starts_with_record(yk_lines lines)
{
    json_auto_t *record = NULL;
    yk_text line;
    return yk_lines_next(&lines, &line) && line.data[0] == '{' && !yk_record_parse(line, &record);
}

/* By its name, or by its first line if it has no extension to go by, as with a pipe. */
static bool is_json_lines(const char *path, const yk_lines *lines)
{
    if (yk_has_extension(path, ".jsonl") || yk_has_extension(path, ".json") ||
        yk_has_extension(path, ".ndjson"))
        return true;
    if (!starts_with_record(*lines))
        return false;
    if (!yk_has_extension(path, ".txt"))
        return true;
    yk_log_warning("%s is read as plain text, though it starts with a JSON record; name it .jsonl "
                   "to use the records' text",
                   path);
    return false;
}

/* A line of plain text counts as a record with one key. */
static int read_first_record(yk_reading *reading, yk_lines lines, bool has_records)
{
    if (!has_records && reading->options->text_column &&
        !YK_CHOSEN(reading->options, text_column, "text"))
        return yk_fail(YOKE_EINVALID, "--text_column needs JSON Lines, and %s is plain text",
                       reading->path);
    for (yk_text line; has_records && yk_lines_next(&lines, &line);)
        if (!yk_is_blank(line))
            return yk_blame_line(reading->path, lines.number,
                                 yk_record_parse(line, &reading->first));
    reading->first = json_pack("{ss}", "text", "");
    return reading->first ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

static yk_known_labels known_labels(const yk_reading *reading, yk_use use, const yoke_dataset *like)
{
    const yoke_config *config = reading->config;
    if (like)
        return (yk_known_labels){like->label_names, like->loss, false};
    if (!config)
        return (yk_known_labels){0};
    /* A config without this head may name labels, but says nothing of their kind. */
    return (yk_known_labels){yk_config_known_labels(config, reading->task->head), config->loss,
                             use == YK_FOR_TRAINING || !config->is_classifier};
}

/* yoke_dataset_read() is not told what its file is for, so it takes weights that it finds. */
static int choose_weights(yk_reading *reading, bool has_records, yk_use use,
                          const yoke_dataset *like)
{
    const char *key = reading->options->weight_column;
    if (!key || like || use == YK_FOR_PREDICTING ||
        (use == YK_FOR_SCORING && !yk_record_field(reading->first, key)))
        return YOKE_OK;
    if (!has_records)
        return yk_fail(YOKE_EINVALID, "--weight_column needs JSON Lines, and %s is plain text",
                       reading->path);
    reading->weight_key = key;
    return YOKE_OK;
}

static int make_rows(const yk_reading *reading, yk_lines *lines, bool has_records,
                     yk_known_labels known, yoke_dataset *rows)
{
    const yoke_options *options = reading->options;
    bool in_blocks = !reading->predicts && (reading->task == &yk_clm || reading->task == &yk_mlm);
    if (in_blocks && YK_GIVEN(options, keep_linebreaks) && (has_records || options->line_by_line))
        yk_log_warning("--keep_linebreaks has no effect with JSON Lines or --line_by_line");
    yk_cache_entry entry;
    yk_cache_locate(&entry, reading, has_records, known);
    if (yk_cache_load(&entry, reading, rows))
        return YOKE_OK;
    YK_TRY(in_blocks ? yk_read_blocks(reading, lines, has_records, rows)
                     : yk_read_examples(reading, lines, has_records, known, rows));
    yk_dataset_seal(rows);
    yk_cache_store(&entry, reading, rows);
    return YOKE_OK;
}

static void show_remarks(const char *path, const json_t *remarks)
{
    for (size_t i = 0; i < json_array_size(remarks); i++) {
        const json_t *remark = json_array_get(remarks, i);
        bool warns = json_integer_value(json_array_get(remark, 0)) == YOKE_LOG_WARNING;
        (warns ? yk_log_warning : yk_log_info)("%s: %s", path,
                                               json_string_value(json_array_get(remark, 1)));
    }
}

static int read_rows(yk_reading *reading, yk_lines *lines, yk_use use, const yoke_dataset *like,
                     yoke_dataset *rows)
{
    if (yk_has_extension(reading->path, ".csv") || yk_has_extension(reading->path, ".tsv"))
        return yk_fail(
            YOKE_EUNSUPPORTED,
            "%s: this release does not read tables; save the text column as a .txt or .jsonl file",
            reading->path);
    YK_TRY(yk_lines_open(lines, reading->path));
    bool has_records = is_json_lines(reading->path, lines);
    YK_TRY(read_first_record(reading, *lines, has_records));
    YK_TRY(yk_choose_task(reading, like ? like->task : reading->options->task));
    YK_TRY(choose_weights(reading, has_records, use, like));
    rows->task = reading->task->name;
    YK_TRY(make_rows(reading, lines, has_records, known_labels(reading, use, like), rows));
    show_remarks(reading->path, rows->remarks);
    yk_dataset_rest(rows);
    rows->checked_below = reading->config ? yoke_config_vocab_size(reading->config) : 0;
    if (reading->task == &yk_mlm && reading->tokenizer)
        YK_TRY(yoke_dataset_set_masking(rows, reading->tokenizer));
    return rows->rows.count ? YOKE_OK
                            : yk_fail(YOKE_EINVALID, "%s has no text in it", reading->path);
}

int yk_dataset_read(yoke_dataset **out, const char *path, const yoke_tokenizer *tokenizer,
                    const yoke_config *config, const yoke_options *options, yk_use use,
                    const yoke_dataset *like)
{
    YK_TRY(yoke_dataset_new(out));
    yk_reading reading = {path, tokenizer, config, yk_options_or_defaults(options),
                          .predicts = use == YK_FOR_PREDICTING};
    yk_lines lines = {0};
    double started = yk_seconds();
    int status = read_rows(&reading, &lines, use, like, *out);
    (*out)->seconds = yk_seconds() - started;
    yk_lines_close(&lines);
    json_decref(reading.first);
    yk_chat_close(&reading.chat);
    if (status) {
        yoke_dataset_free(*out);
        *out = NULL;
    }
    return status;
}

int yoke_dataset_read(yoke_dataset **out, const char *path, const yoke_tokenizer *tokenizer,
                      const yoke_config *config, const yoke_options *options)
{
    return yk_dataset_read(out, path, tokenizer, config, options, YK_FOR_SCORING, NULL);
}

int yoke_dataset_read_inputs(yoke_dataset **out, const char *path, const yoke_tokenizer *tokenizer,
                             const yoke_config *config, const yoke_options *options)
{
    YK_TRY(yk_dataset_read(out, path, tokenizer, config, options, YK_FOR_PREDICTING, NULL));
    if (options && options->max_predict_samples)
        (*out)->rows.count = YK_MIN((*out)->rows.count, (size_t)options->max_predict_samples);
    return YOKE_OK;
}
