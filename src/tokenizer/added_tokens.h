/* Tokens that are cut out of the text whole, before the model sees the rest. */
#ifndef YK_TOKENIZER_ADDED_TOKENS_H
#define YK_TOKENIZER_ADDED_TOKENS_H

#include "tokenizer/regex.h"
#include "tokenizer/trie.h"

typedef struct {
    yk_bytes text; /* normalized, if the token is */
    int32_t id;
    bool lstrip, rstrip, single_word, special;
    bool skippable; /* left out by skip_special_tokens */
} yk_added_token;

typedef struct {
    YK_LIST(yk_added_token) tokens;
    yk_map by_id;
    yk_trie tries[2]; /* for raw text and for normalized text */
    yk_regex word_character;
    bool split_special; /* special tokens count as ordinary text */
    bool split_others;  /* and so do the other added tokens */
} yk_added_tokens;

/* Takes over `token.text`, even on failure. */
int yk_added_tokens_insert(yk_added_tokens *added, yk_added_token token, bool normalized);
void yk_added_tokens_release(yk_added_tokens *added);

/* NULL if no added token has that id. */
const yk_added_token *yk_added_tokens_find(const yk_added_tokens *added, int32_t id);

/* A walk through one text. Set `text` and `normalized`, and leave the rest zero. */
typedef struct {
    yk_text text;
    bool normalized;
    size_t searched, consumed, space_end;
} yk_added_scan;

/* Gives the next added token's `*id` and the text `*before` it; at the end, -1 and the rest. */
int yk_added_tokens_next(const yk_added_tokens *added, yk_added_scan *scan,
                         pcre2_match_data *scratch, yk_text *before, int32_t *id);

#endif
