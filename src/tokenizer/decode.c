#include "tokenizer/pipeline.h"
#include "tokenizer/translation.h"

static int look_up(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count,
                   bool skip_special_tokens, bool is_target, yk_token_texts *tokens)
{
    const bool translates = tokenizer->class->runs_sentencepiece;
    bool has_decoder = translates || yk_is_set(json_object_get(tokenizer->files.spec, "decoder"));
    for (size_t i = 0; i < count; i++) {
        const yk_added_token *added = yk_added_tokens_find(&tokenizer->added, ids[i]);
        yk_text text = added        ? yk_text_of_bytes(&added->text)
                       : translates ? yk_translation_token(tokenizer, ids[i], is_target)
                                    : yk_vocabulary_text(&tokenizer->vocabulary, ids[i]);
        if (!text.data || (added && added->skippable && skip_special_tokens))
            continue;
        if (!has_decoder && tokens->ends.count)
            YK_TRY(yk_list_push(&tokens->bytes, ' '));
        YK_TRY(yk_list_append(&tokens->bytes, text.data, text.size));
        YK_TRY(yk_list_push(&tokens->ends, tokens->bytes.count));
    }
    return YOKE_OK;
}

void yk_clean_up_spaces(yk_bytes *text, size_t start)
{
    static const char *const patterns[] = {" .",   " ?",  " !",  " ,",   " ' ",
                                           " n't", " 'm", " 's", " 've", " 're"};
    for (size_t i = 0; i < YK_COUNT(patterns); i++) {
        size_t length = strlen(patterns[i]), kept = start, match_end = 0;
        for (size_t at = start; at < text->count; at++) {
            if (at >= match_end && at + length <= text->count &&
                !memcmp(text->items + at, patterns[i], length))
                match_end = at + length;
            if (at >= match_end || text->items[at] != ' ')
                text->items[kept++] = text->items[at];
        }
        text->count = kept;
    }
}

/* Leaves the text in tokens[0].bytes, with a NUL that is counted. */
static int run_decoder(const yoke_tokenizer *tokenizer, yk_token_texts tokens[2])
{
    const yk_stages *stages = &tokenizer->steps[YK_DECODER];
    for (size_t i = 0; i < stages->count; i++) {
        yk_token_texts input = tokens[0];
        tokens[0] = tokens[1];
        tokens[1] = input;
        tokens[0].bytes.count = tokens[0].ends.count = 0;
        YK_TRY(stages->items[i].kind->decode(stages->items[i].state, &tokens[1], &tokens[0]));
    }
    if (tokenizer->clean_up_spaces)
        yk_clean_up_spaces(&tokens[0].bytes, 0);
    return yk_list_push(&tokens[0].bytes, '\0');
}

int yk_tokenizer_decode(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count,
                        bool skip_special_tokens, bool is_target, char **text, size_t *size)
{
    yk_token_texts tokens[2] = {0};
    int status = look_up(tokenizer, ids, count, skip_special_tokens, is_target, &tokens[0]);
    if (!status)
        status = run_decoder(tokenizer, tokens);
    *text = status ? NULL : tokens[0].bytes.items;
    if (size)
        *size = status ? 0 : tokens[0].bytes.count - 1;
    if (status)
        free(tokens[0].bytes.items);
    free(tokens[0].ends.items);
    free(tokens[1].bytes.items);
    free(tokens[1].ends.items);
    return status;
}

int yoke_tokenizer_decode(const yoke_tokenizer *tokenizer, const int32_t *ids, size_t count,
                          bool skip_special_tokens, char **text, size_t *size)
{
    return yk_tokenizer_decode(tokenizer, ids, count, skip_special_tokens, true, text, size);
}
