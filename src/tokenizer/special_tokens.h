/* The special tokens that tokenizer_config.json, special_tokens_map.json and the class name. */
#ifndef YK_TOKENIZER_SPECIAL_TOKENS_H
#define YK_TOKENIZER_SPECIAL_TOKENS_H

#include "tokenizer/files.h"

/* Versions 5 and 4 of `transformers` name the list of tokens without a role differently. Under
 * the first name there may instead be an object of further roles. */
#define YK_EXTRA_TOKENS "extra_special_tokens"
#define YK_ADDITIONAL_TOKENS "additional_special_tokens"

/* A token is spelled as a string, or as an object with "content" and flags. */
static inline json_t *yk_token_content(json_t *token)
{
    return json_is_string(token) ? token : json_object_get(token, "content");
}

int yk_token_check(json_t *token);

/* The content of the token that the config has under `role`, such as "unk_token". */
const char *yk_token_in_role(const yk_tokenizer_files *files, const char *role,
                             const char *fallback);

/* special_tokens_map.json overrules the config, but only extends its list. */
int yk_merge_special_tokens_map(yk_tokenizer_files *files);

/* Appends to the config's list of special tokens without a role, unless that has the token. */
int yk_add_extra_token(yk_tokenizer_files *files, const char *content);

/* Both tokens and their order matter, since a new token takes the next free id. */
typedef struct {
    json_t *named;    /* role, such as "eos_token", to token */
    json_t *extra;    /* a list of those without a role */
    json_t *declared; /* as keys, the contents that make an entry of added_tokens.json special */
} yk_special_tokens;

/* Also rewrites the config to name each token by its content alone. Release `tokens` even on
 * failure. */
int yk_special_tokens_gather(yk_special_tokens *tokens, yk_tokenizer_files *files,
                             const yk_tokenizer_class *class);
void yk_special_tokens_release(yk_special_tokens *tokens);

#endif
