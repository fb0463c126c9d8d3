#include "data/read.h"

#include "base/log.h"
#include "base/system.h"
#include "data/cache.h"
#include "data/record.h"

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
        return yk_fail(YOKE_EINVALID, "--weight_column needs a table or JSON, and %s is plain text",
                       reading->path);
    reading->weight_key = key;
    return YOKE_OK;
}

static int make_rows(const yk_reading *reading, yk_items *items, yk_known_labels known,
                     yoke_dataset *rows)
{
    const yoke_options *options = reading->options;
    bool in_blocks = !reading->predicts && (reading->task == &yk_clm || reading->task == &yk_mlm);
    if (in_blocks && YK_GIVEN(options, keep_linebreaks) &&
        (items->has_records || options->line_by_line))
        yk_log_warning("--keep_linebreaks has no effect with records or --line_by_line");
    yk_cache_entry entry;
    yk_cache_locate(&entry, reading, known);
    if (yk_cache_load(&entry, reading, rows))
        return YOKE_OK;
    YK_TRY(in_blocks ? yk_read_blocks(reading, items, rows)
                     : yk_read_examples(reading, items, known, rows));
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

static int read_rows(yk_reading *reading, yk_items *items, yk_use use, const yoke_dataset *like,
                     yoke_dataset *rows)
{
    YK_TRY(yk_items_open(items, reading->path, reading->options));
    reading->path = items->paths.count == 1 ? items->window.path : reading->path;
    reading->paths = &items->paths;
    reading->first = items->first;
    if (!items->has_records && reading->options->text_column &&
        !YK_CHOSEN(reading->options, text_column, "text"))
        return yk_fail(YOKE_EINVALID,
                       "--text_column needs a table or JSON, and %s is read as plain text; remove "
                       "it, or add --file_format",
                       reading->path);
    YK_TRY(yk_choose_task(reading, like ? like->task : reading->options->task));
    YK_TRY(choose_weights(reading, items->has_records, use, like));
    rows->task = reading->task->name;
    YK_TRY(make_rows(reading, items, known_labels(reading, use, like), rows));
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
    yk_items items;
    double started = yk_seconds();
    int status = read_rows(&reading, &items, use, like, *out);
    (*out)->seconds = yk_seconds() - started;
    yk_items_close(&items);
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
