/* token-classification: a label for each word, on its first piece. */
#include "base/printable.h"
#include "data/layout.h"
#include "data/record.h"

static int list_words(const yk_reading *reading, yk_worker *worker, const json_t *words)
{
    bool spaced = yk_tokenizer_needs_spaces(reading->tokenizer);
    worker->text.count = worker->words.count = 0;
    YK_TRY(yk_list_reserve(&worker->words, 1));
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        if (!json_is_string(word))
            return yk_fail(YOKE_EINVALID, "\"%s\"[%zu] must be a string",
                           yk_printable(reading->fields.text).text, i);
        size_t size = json_string_length(word),
               space = spaced && size && json_string_value(word)[0] != ' ';
        YK_TRY(yk_list_append(&worker->text, " ", space));
        YK_TRY(yk_list_append(&worker->text, json_string_value(word), size));
        YK_TRY(yk_list_push(&worker->words, (yk_text){NULL, space + size}));
    }
    for (size_t i = 0, at = 0; i < worker->words.count && worker->text.count;
         at += worker->words.items[i++].size)
        worker->words.items[i].data = worker->text.items + at;
    return YOKE_OK;
}

/* Gives each word's first piece the word's number. */
static int mark_first_pieces(const yk_tokens *tokens, yk_example *example)
{
    for (size_t i = 0; i < tokens->count; i++) {
        int32_t word = tokens->items[i].word;
        bool is_first = word >= 0 && (i == 0 || tokens->items[i - 1].word != word);
        YK_TRY(yk_list_push(&example->labels, is_first ? word : YOKE_NO_LABEL));
    }
    example->has_labels = true;
    return YOKE_OK;
}

/* For a text that the tokenizer cuts into words. They are numbered anew, as some may be cut off. */
static int encode_text(const yk_reading *reading, yk_worker *worker, json_t *record,
                       yk_example *example)
{
    yk_text text;
    YK_TRY(yk_record_text(record, reading->fields.text, "text_column", &text));
    yoke_encode_request request = {
        .first = &text, .add_special_tokens = true, .max_length = reading->max_length};
    YK_TRY(yk_encode_example(worker, request, YK_TRIMMED_OFFSETS, example));
    if (!reading->predicts)
        return YOKE_OK;
    YK_TRY(mark_first_pieces(&worker->tokens, example));
    const yoke_token *tokens = worker->tokens.items;
    example->words = json_array();
    for (size_t first = 0, end; first < worker->tokens.count; first = end) {
        for (end = first + 1; end < worker->tokens.count && tokens[end].word == tokens[first].word;)
            end++;
        if (tokens[first].word < 0)
            continue;
        example->labels.items[first] = (int32_t)json_array_size(example->words);
        size_t start = tokens[first].start;
        YK_TRY(
            yk_json_push(example->words, json_stringn(text.data + start,
                                                      YK_MAX(tokens[end - 1].end, start) - start)));
    }
    return YOKE_OK;
}

static int encode(const yk_reading *reading, yk_worker *worker, json_t *record, yk_example *example)
{
    json_t *words = yk_record_field(record, reading->fields.text);
    json_t *labels = reading->predicts ? NULL : yk_record_field(record, reading->fields.label);
    if (!json_is_array(words) && !labels)
        return encode_text(reading, worker, record, example);
    if (!json_is_array(words) ||
        (labels && (!json_is_array(labels) || json_array_size(labels) != json_array_size(words))))
        return yk_fail(YOKE_EINVALID,
                       "\"%s\" must be a list of words, and \"%s\" a list of as many labels; they "
                       "have %zu and %zu",
                       yk_printable(reading->fields.text).text,
                       yk_printable(reading->fields.label).text, json_array_size(words),
                       json_array_size(labels));
    YK_TRY(list_words(reading, worker, words));
    yoke_encode_request request = {.first = worker->words.items,
                                   .is_split_into_words = true,
                                   .first_words = worker->words.count,
                                   .add_special_tokens = true,
                                   .max_length = reading->max_length};
    YK_TRY(yk_encode_example(worker, request, YK_NO_OFFSETS, example));
    example->label = labels;
    example->words = reading->predicts ? json_incref(words) : NULL;
    return labels || reading->predicts ? mark_first_pieces(&worker->tokens, example) : YOKE_OK;
}

const yk_task yk_token_classification = {
    .name = "token-classification",
    .objective = &yk_token_classifier,
    .options = "text_column|label_column",
    .choose_fields = yk_choose_word_fields,
    .loss_summary = "the first token of each word",
    .encode = encode,
    .label_remedy = "--label_column chooses the one that holds the words' labels",
};
