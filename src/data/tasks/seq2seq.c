/* seq2seq: an encoder reads the source, and its decoder writes the target. */
#include "data/candidates.h"
#include "data/layout.h"
#include "data/record.h"
#include "data/remembered.h"
#include "data/unknown_tokens.h"

static int32_t decoder_limit(const yk_reading *reading)
{
    return reading->config ? yoke_config_max_length(reading->config) : INT32_MAX;
}

/* Its default would be English, on either side, and a wrong language's token goes unnoticed. */
static int check_languages(const yk_reading *reading)
{
    const bool has_both =
        yk_language_of(reading, "source_lang") && yk_language_of(reading, "target_lang");
    if (has_both || reading->predicts || yk_holds_ids(reading) || !reading->tokenizer ||
        !yoke_tokenizer_has_languages(reading->tokenizer))
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "the model marks each text with its language; give --source_lang and "
                   "--target_lang, with codes such as M2M100's de or NLLB's deu_Latn");
}

static int prepare(yk_reading *reading)
{
    if (reading->options->max_target_length > decoder_limit(reading))
        return yk_fail(YOKE_EINVALID,
                       "--max_target_length is %lld, and the model takes at most %d tokens",
                       (long long)reading->options->max_target_length, decoder_limit(reading));
    return check_languages(reading);
}

static int encode_target(const yk_reading *reading, yk_worker *worker, json_t *record,
                         yk_example *example)
{
    yk_text target;
    bool was_cut;
    YK_TRY(yk_record_text(record, reading->fields.label, "target_column", &target));
    const int32_t asked = reading->max_target_length ? reading->max_target_length : INT32_MAX;
    yoke_encode_request request = {.first = &target,
                                   .add_special_tokens = true,
                                   .max_length = (size_t)YK_MIN(asked, decoder_limit(reading))};
    YK_TRY(yk_encoder_run_target(worker->encoder, &request, YK_TRIMMED_OFFSETS, &worker->tokens,
                                 &was_cut));
    yk_drop_doubled_ends(&worker->tokens);
    for (size_t i = 0; i < worker->tokens.count; i++)
        YK_TRY(yk_list_push(&example->labels, worker->tokens.items[i].id));
    example->has_labels = true;
    example->was_cut |= was_cut;
    YK_TRY(yk_list_append(&example->note, target.data, target.size + 1));
    return yk_find_unknown(reading->tokenizer, target, &worker->tokens, example);
}

static int write_source(const yk_reading *reading, json_t *record, yk_bytes *text)
{
    yk_text source, context = {0};
    YK_TRY(yk_record_text(record, reading->fields.text, "source_column", &source));
    if (reading->fields.pair &&
        (reading->options->text_pair_column || yk_record_field(record, reading->fields.pair)))
        YK_TRY(yk_record_text(record, reading->fields.pair, "text_pair_column", &context));
    text->count = 0;
    YK_TRY(yk_list_append(text, reading->source_prefix, strlen(reading->source_prefix)));
    YK_TRY(yk_list_append(text, source.data, source.size));
    YK_TRY(yk_list_append(text, "\n\n", context.size ? 2 : 0));
    return yk_list_append(text, context.data, context.size);
}

static int encode(const yk_reading *reading, yk_worker *worker, json_t *record, yk_example *example)
{
    YK_TRY(write_source(reading, record, &worker->text));
    const yk_text source = {worker->text.items, worker->text.count};
    yoke_encode_request request = {
        .first = &source, .add_special_tokens = true, .max_length = reading->max_length};
    YK_TRY(yk_encode_example(worker, request, YK_NO_OFFSETS, example));
    if (reading->predicts || !yk_record_field(record, reading->fields.label))
        return YOKE_OK;
    return encode_target(reading, worker, record, example);
}

const yk_task yk_seq2seq = {
    .name = "seq2seq",
    .objective = &yk_seq2seq_lm,
    .options = "text_column|text_pair_column|source_column|target_column|source_prefix|"
               "source_lang|target_lang|forced_bos_token|"
               "max_source_length|max_target_length|predict_with_generate",
    .choose_fields = yk_choose_seq2seq_fields,
    .loss_summary = "every token of the answers",
    .prepare = prepare,
    .encode = encode,
    .label_remedy = "--target_column chooses the one that holds the target",
};
