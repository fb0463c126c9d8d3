/* A conversation as the model's chat template writes it. */
#ifndef YK_TOKENIZER_CHAT_H
#define YK_TOKENIZER_CHAT_H

#include "jinja/jinja.h"
#include "tokenizer/tokenizer.h"

/* Any number of threads may use one. All zeros is a closed one. */
typedef struct {
    const yoke_tokenizer *tokenizer;
    yk_jinja *usual, *for_tools; /* the second may be NULL */
} yk_chat;

bool yk_tokenizer_has_chat(const yoke_tokenizer *tokenizer);

/* Whether the template may print the date, so that its text depends on the day. */
bool yk_chat_uses_date(const yoke_tokenizer *tokenizer);

/* Close it even on failure. */
int yk_chat_open(yk_chat *chat, const yoke_tokenizer *tokenizer);
void yk_chat_close(yk_chat *chat);

/* Has the template take `date`, as YYYY-MM-DD, for today. NULL changes nothing. */
int yk_chat_set_date(yk_chat *chat, const char *date);

/* Whether the template's source has `text` anywhere in it. */
bool yk_chat_mentions(const yoke_tokenizer *tokenizer, const char *text);

/* Replaces the contents of `out`. `extra` is an object of further variables, or NULL. */
int yk_chat_render(const yk_chat *chat, json_t *messages, json_t *extra, bool add_generation_prompt,
                   yk_bytes *out);

#endif
