#include "tokenizer/added_tokens.h"

int yk_added_tokens_insert(yk_added_tokens *added, yk_added_token token, bool normalized)
{
    int32_t index = (int32_t)added->tokens.count;
    if (yk_list_push(&added->tokens, token)) {
        free(token.text.items);
        return YOKE_ENOMEM;
    }
    yk_text text = yk_text_of_bytes(&token.text);
    if (yk_added_tokens_find(added, token.id))
        return yk_fail(YOKE_EINVALID,
                       "the added token \"%.*s\" would share the id %d with another; close the "
                       "gaps in the vocabulary's ids",
                       YK_QUOTE(text), token.id);
    if (token.single_word && !added->word_character.code)
        YK_TRY(yk_regex_compile(&added->word_character, "[" YK_REGEX_WORD "]", YK_REGEX_ANCHORED));
    YK_TRY(yk_map_set(&added->by_id, token.id, 0, index));
    return yk_trie_insert(&added->tries[normalized], text, index);
}

void yk_added_tokens_release(yk_added_tokens *added)
{
    for (size_t i = 0; i < added->tokens.count; i++)
        free(added->tokens.items[i].text.items);
    for (size_t i = 0; i < YK_COUNT(added->tries); i++)
        yk_trie_release(&added->tries[i]);
    free(added->tokens.items);
    free(added->by_id.slots);
    pcre2_code_free(added->word_character.code);
}

const yk_added_token *yk_added_tokens_find(const yk_added_tokens *added, int32_t id)
{
    int32_t index = id < 0 ? -1 : yk_map_get(&added->by_id, id, 0);
    return index < 0 ? NULL : &added->tokens.items[index];
}

/* The leftmost and longest token in what is not yet searched. It ends at `scan->searched`. */
static const yk_added_token *search(const yk_added_tokens *added, yk_added_scan *scan)
{
    const yk_trie *trie = &added->tries[scan->normalized];
    for (size_t at = scan->searched; trie->values.count && at < scan->text.size; at++) {
        if (!trie->starts[(uint8_t)scan->text.data[at]])
            continue;
        int32_t index = yk_trie_longest(trie, scan->text, at, &scan->searched);
        if (index >= 0)
            return &added->tokens.items[index];
    }
    return NULL;
}

static int touches_word(const yk_regex *word_character, pcre2_match_data *scratch, yk_text text,
                        size_t start, size_t end, bool *touches)
{
    size_t left = start ? yk_text_back(text, start) : 0, left_end = 0, right_end = 0;
    YK_TRY(yk_regex_match(word_character, scratch, yk_text_slice(text, 0, start), left, &left_end));
    YK_TRY(yk_regex_match(word_character, scratch, text, end, &right_end));
    *touches = left_end > left || right_end > end;
    return YOKE_OK;
}

int yk_added_tokens_next(const yk_added_tokens *added, yk_added_scan *scan,
                         pcre2_match_data *scratch, yk_text *before, int32_t *id)
{
    yk_text text = scan->text;
    for (const yk_added_token *token; (token = search(added, scan));) {
        size_t end = scan->searched, start = end - token->text.count;
        bool is_text = token->special ? added->split_special : added->split_others;
        if (!is_text && token->single_word)
            YK_TRY(touches_word(&added->word_character, scratch, text, start, end, &is_text));
        if (is_text)
            continue;

        /* As in `tokenizers`, the search goes on inside the white space that rstrip takes, so a
         * token that starts with white space may overlap the one before. */
        if (token->lstrip)
            start = YK_MAX(yk_text_skip_space_back(text, start, scan->consumed), scan->consumed);
        if (token->rstrip)
            end = scan->space_end = yk_text_skip_space(text, YK_MAX(end, scan->space_end));
        if (start >= end)
            continue;
        *before = yk_text_slice(text, YK_MIN(scan->consumed, start), start);
        *id = token->id;
        scan->consumed = end;
        return YOKE_OK;
    }
    *before = yk_text_slice(text, scan->consumed, text.size);
    *id = -1;
    return YOKE_OK;
}
