/* seq2seq: an encoder reads the source, and its decoder writes the target. */
#include "data/record.h"

static const char *choose_key(const yk_reading *reading, const char *given, const char *usual,
                              const char *fallback)
{
    const char *found = given ? given : yk_record_key_among(reading->first, usual);
    return found ? found : fallback;
}

static int prepare(yk_reading *reading)
{
    const yoke_options *options = reading->options;
    const char *source = options->source_column ? options->source_column : options->text_column;
    reading->fields.text = choose_key(reading, source, "source|prompt|text", "source");
    reading->fields.label =
        choose_key(reading, options->target_column, "target|completion|summary", "target");
    return YOKE_OK;
}

static int encode_target(const yk_reading *reading, yk_worker *worker, json_t *record,
                         yk_example *example)
{
    yk_text target;
    bool was_cut;
    YK_TRY(yk_record_text(record, reading->fields.label, "target_column", &target));
    yoke_encode_request request = {.first = &target,
                                   .add_special_tokens = true,
                                   .max_length = (size_t)reading->options->max_target_length};
    YK_TRY(yk_encoder_run_request(worker->encoder, &request, YK_NO_OFFSETS, &worker->tokens,
                                  &was_cut));
    for (size_t i = 0; i < worker->tokens.count; i++)
        YK_TRY(yk_list_push(&example->labels, worker->tokens.items[i].id));
    example->has_labels = true;
    example->was_cut |= was_cut;
    return YOKE_OK;
}

static int encode(const yk_reading *reading, yk_worker *worker, json_t *record, yk_example *example)
{
    const char *prefix = reading->options->source_prefix ? reading->options->source_prefix : "";
    yk_text source;
    YK_TRY(yk_record_text(record, reading->fields.text, "source_column", &source));
    worker->text.count = 0;
    YK_TRY(yk_list_append(&worker->text, prefix, strlen(prefix)));
    YK_TRY(yk_list_append(&worker->text, source.data, source.size));
    source = (yk_text){worker->text.items, worker->text.count};
    yoke_encode_request request = {
        .first = &source, .add_special_tokens = true, .max_length = reading->max_length};
    YK_TRY(yk_encode_example(worker, request, YK_NO_OFFSETS, example));
    if (reading->predicts || !yk_record_field(record, reading->fields.label))
        return YOKE_OK;
    return encode_target(reading, worker, record, example);
}

const yk_task yk_seq2seq = {"seq2seq", YK_TARGET_TOKENS,
                            1024,      prepare,
                            encode,    "--target_column chooses the one that holds the target"};
