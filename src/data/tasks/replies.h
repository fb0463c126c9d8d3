/* Finds the assistant's replies in a rendered conversation, with no help from the template. */
#ifndef YK_DATA_TASKS_REPLIES_H
#define YK_DATA_TASKS_REPLIES_H

#include "tokenizer/chat.h"

/* Bytes of the whole text: what the assistant says, and then what the template ends its turn with.
 */
typedef struct {
    size_t start, end, turn_end;
} yk_reply;

typedef struct {
    const yk_chat *chat;
    json_t *messages, *extra;
    yk_text whole; /* all the messages, rendered */
    yk_bytes *scratch;
} yk_conversation;

/* All zeros if the template leaves that message out. */
int yk_find_reply(const yk_conversation *conversation, size_t index, yk_reply *reply);

#endif
