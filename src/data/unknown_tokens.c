#include "data/unknown_tokens.h"

#include <utf8proc.h>

#include "base/meter.h"
#include "data/files/cells.h"

/* Targets lose much from this share of their tokens on, or when half of them lose anything. */
static const double much_of_targets = 0.05;
static const double much_of_inputs = 0.2;

enum { MOST_INPUTS_COUNTED = 1 << 20 };

/* Byte-level tokenizers lack nothing, and often give the role to their EOS. */
static int32_t unknown_id(const yoke_tokenizer *tokenizer)
{
    int32_t id = tokenizer ? yoke_tokenizer_special_id(tokenizer, "unk") : -1;
    return id >= 0 && id != yoke_tokenizer_special_id(tokenizer, "eos") ? id : -1;
}

int yk_find_unknown(const yoke_tokenizer *tokenizer, yk_text target, const yk_tokens *tokens,
                    yk_example *example)
{
    int32_t id = unknown_id(tokenizer);
    for (size_t i = 0; id >= 0 && i < tokens->count; i++) {
        const yoke_token *token = &tokens->items[i];
        if (token->id != id || token->end <= token->start || token->end > target.size)
            continue;
        const yk_text text = {target.data + token->start, token->end - token->start};
        if (yoke_tokenizer_id(tokenizer, text.data, text.size) == id)
            continue; /* the target spells the token out */
        example->unknown_tokens++;
        YK_TRY(yk_list_append(&example->unknown, text.data, text.size));
    }
    return YOKE_OK;
}

static void note_character(yk_unknown_tally *tally, int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    if (category >= UTF8PROC_CATEGORY_ZS) /* spaces, controls and the like cannot be shown */
        return;
    for (size_t i = 0; i < tally->character_count; i++)
        if (tally->characters[i] == character)
            return;
    if (tally->character_count < YK_COUNT(tally->characters))
        tally->characters[tally->character_count++] = character;
}

void yk_tally_unknown(yk_unknown_tally *tally, const yk_example *example, yk_location location)
{
    const yk_text target =
        yk_trim((yk_text){example->note.items, example->note.count ? example->note.count - 1 : 0});
    tally->rows_with_lines +=
        example->has_labels && target.size && memchr(target.data, '\n', target.size);
    tally->rows += example->has_labels;
    tally->tokens += (int64_t)example->labels.count;
    tally->unknown_tokens += example->unknown_tokens;
    if (example->unknown_tokens && tally->affected_rows++ == 0)
        tally->first_location = location;
    for (size_t at = 0; at < example->unknown.count;) {
        int32_t character;
        utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)example->unknown.items + at,
                             (utf8proc_ssize_t)(example->unknown.count - at), &character);
        if (size <= 0)
            break;
        note_character(tally, character);
        at += (size_t)size;
    }
}

/* T5's tokenizer turns them into spaces. That is usual for summaries, so it is no error. */
static int remark_on_line_breaks(const yk_unknown_tally *tally, const yk_reading *reading,
                                 yoke_dataset *rows)
{
    YK_AUTO_FREE int32_t *ids = NULL;
    YK_AUTO_FREE char *text = NULL;
    size_t count;
    if (tally->rows_with_lines == 0 || reading->predicts)
        return YOKE_OK;
    const yoke_encode_request two_lines = {.first = &(yoke_text){.data = "a\na", .size = 3}};
    YK_TRY(yoke_tokenizer_encode(reading->tokenizer, &two_lines, &ids, NULL, &count));
    YK_TRY(yoke_tokenizer_decode(reading->tokenizer, ids, count, true, &text, NULL));
    if (strchr(text, '\n'))
        return YOKE_OK;
    return yk_dataset_remark(
        rows, YOKE_LOG_WARNING,
        "the tokenizer drops the line breaks that %s of %s targets have, so the "
        "model will write each on one line; for code or tables, choose a decoder",
        yk_show_count(tally->rows_with_lines).text, yk_show_count(tally->rows).text);
}

int yk_report_unknown_targets(const yk_unknown_tally *tally, const yk_reading *reading,
                              yoke_dataset *rows)
{
    YK_TRY(remark_on_line_breaks(tally, reading, rows));
    if (tally->affected_rows == 0)
        return YOKE_OK;
    char words[YK_COUNT(tally->characters) * 8 + 1] = ""; /* quoted for a shell */
    for (size_t i = 0; i < tally->character_count; i++) {
        char character[5] = "";
        utf8proc_encode_char(tally->characters[i], (uint8_t *)character);
        size_t used = strlen(words);
        snprintf(words + used, sizeof words - used, *character == '\'' ? " \"%s\"" : " '%s'",
                 character);
    }
    YK_AUTO_FREE char *problem = yk_format(
        "the tokenizer lacks characters that %s of %s targets have, the first at %s, so the model "
        "could never write them; train with --add_tokens%s, or choose a model that has them",
        yk_show_count(tally->affected_rows).text, yk_show_count(tally->rows).text,
        yk_show_location(tally->first_location).text, words);
    if (!problem)
        return YOKE_ENOMEM;
    bool loses_much = 2 * tally->affected_rows >= tally->rows ||
                      (double)tally->unknown_tokens >= much_of_targets * (double)tally->tokens;
    if (loses_much && reading->use == YK_FOR_TRAINING && reading->version != YK_FIRST_DATA_VERSION)
        return yk_fail(YOKE_EINVALID, "%s: %s", reading->path, problem);
    return yk_dataset_remark(rows, YOKE_LOG_WARNING, "%s", problem);
}

int yk_remark_on_unknown_inputs(const yk_reading *reading, yoke_dataset *rows)
{
    int32_t id = unknown_id(reading->tokenizer);
    int64_t all = 0, unknown = 0;
    if (json_object_get(reading->first, "input_ids"))
        return YOKE_OK;
    for (size_t i = 0; id >= 0 && i < rows->rows.count && all < MOST_INPUTS_COUNTED; i++) {
        const yk_row row = yk_dataset_at(rows, i);
        all += row.length;
        for (int32_t j = 0; j < row.length; j++)
            unknown += row.ids[j] == id;
    }
    if (unknown == 0 || (double)unknown < much_of_inputs * (double)all)
        return YOKE_OK;
    return yk_dataset_remark(rows, YOKE_LOG_WARNING,
                             "%.0f%% of its tokens are unknown to the tokenizer, so the model "
                             "cannot read them; choose a model for this language or script",
                             100.0 * (double)unknown / (double)all);
}
