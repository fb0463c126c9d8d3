/* One reply as the model has to write it, after the prompt that it would be shown. The template
 * needs no {% generation %} tags. */
#ifndef YK_DATA_TASKS_REPLIES_H
#define YK_DATA_TASKS_REPLIES_H

#include "data/tasks/conversation.h"

/* All zeros is an empty one; it can be written again and again. */
typedef struct {
    yk_bytes text;     /* the prompt, the reply, and whatever the template ends with */
    size_t start, end; /* the bytes to learn: the reply, and the token that ends its turn */
    int32_t stop_id;   /* that token, or -1 if the tokenizer does not keep it whole */

    yk_bytes prompt, scratch;
    yk_tokens tokens;
} yk_reply;

/* The reply is the last of `messages`. Errors do not say which message that is. */
int yk_reply_write(yk_reply *reply, const yk_conversation *conversation, yk_encoder *encoder,
                   json_t *messages);
void yk_reply_release(yk_reply *reply);

#endif
