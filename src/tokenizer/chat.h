/* A conversation as the model's chat template writes it. */
#ifndef YK_TOKENIZER_CHAT_H
#define YK_TOKENIZER_CHAT_H

#include "jinja/jinja.h"
#include "tokenizer/tokenizer.h"

/* How reasoning is written within a reply's text. */
typedef struct {
    const char *open, *close;
    const char *inside, *after; /* the white space on each side of the reasoning, and after it */
} yk_think_tags;

/* Templates differ in the form in which they take a message. */
typedef struct {
    bool takes_developer;     /* the role; else it is given as "system" */
    bool needs_parts;         /* content is a list of parts, never a string */
    bool takes_argument_text; /* a tool call's arguments may be a string of JSON */
    bool takes_null_content, takes_empty_content; /* beside tool calls */
    /* It writes every part of content that is a list of text parts, in such a message. */
    bool takes_system_parts, takes_user_parts, takes_reply_parts;
    bool takes_result_object, takes_result_list; /* as a tool's result; else they become JSON */
    const char *reasoning_key;                   /* where it looks for reasoning, or NULL */
    bool reasons_only_beside_calls;              /* it looks there only if a tool is called */
    bool takes_thinking_parts;                   /* it looks in a part of the type "thinking" */
    yk_think_tags think;
    bool knows_think_tags;
} yk_chat_format;

/* Any number of threads may use one. All zeros is a closed one. */
typedef struct {
    const yoke_tokenizer *tokenizer;
    yk_jinja *usual, *for_tools; /* the second may be NULL */
    yk_chat_format format;       /* set by yk_chat_find_format() */
} yk_chat;

bool yk_tokenizer_has_chat(const yoke_tokenizer *tokenizer);

/* Whether the template may print the date, so that its text depends on the day. */
bool yk_chat_uses_date(const yoke_tokenizer *tokenizer);

/* Close it even on failure. */
int yk_chat_open(yk_chat *chat, const yoke_tokenizer *tokenizer);
void yk_chat_close(yk_chat *chat);

/* Has the template take `date`, as YYYY-MM-DD, for today. NULL changes nothing. */
int yk_chat_set_date(yk_chat *chat, const char *date);

/* Tries small conversations on the template, to see which forms it takes. */
int yk_chat_find_format(yk_chat *chat);

/* Whether the template's source has `text` anywhere in it. */
bool yk_chat_mentions(const yoke_tokenizer *tokenizer, const char *text);

/* Replaces the contents of `out`. `extra` is an object of further variables, or NULL. */
int yk_chat_render(const yk_chat *chat, json_t *messages, json_t *extra, bool add_generation_prompt,
                   yk_bytes *out);

/* Replaces the contents of `out` with the value as a template's `tojson` writes it. */
int yk_chat_write_json(json_t *value, yk_bytes *out);

#endif
