/* A message's content, from text, parts or a tool's data to the form that the template takes. */
#ifndef YK_DATA_TASKS_CONTENT_H
#define YK_DATA_TASKS_CONTENT_H

#include "tokenizer/chat.h"

/* The message has its role already. A reply's first part of reasoning moves to a key of its own. */
int yk_read_content(const yk_chat *chat, json_t *message);

/* Appends reasoning between its tags. */
int yk_append_thought(yk_bytes *out, const yk_think_tags *tags, yk_text reasoning);

#endif
