/* One message, from the form that a file has it in to the form that the chat template takes. */
#ifndef YK_DATA_TASKS_MESSAGES_H
#define YK_DATA_TASKS_MESSAGES_H

#include "data/tasks/values.h"
#include "tokenizer/chat.h"

/* What holds for all the messages of a record. */
typedef struct {
    const yk_chat *chat;
    bool has_padded_keys; /* `datasets` gave each object the keys of all the others, as nulls */
    bool takes_one_call;  /* "parallel_tool_calls" is false */
} yk_message_rules;

typedef struct {
    json_t *json;       /* owned, even after a failure */
    bool is_reply;      /* the assistant's */
    bool is_unanswered; /* a reply whose content is null, and which has nothing else */
    bool has_no_weight;
} yk_chat_message;

/* Errors do not say which message it is. */
int yk_message_read(const yk_message_rules *rules, json_t *given, yk_chat_message *message);

/* The rest take a message that has been read. */
bool yk_message_has_role(const json_t *message, const char *role);

/* No bytes if the content is several parts, or a tool's result that is not text. */
yk_text yk_message_text(const json_t *message);
int yk_message_set_text(const yk_chat *chat, json_t *message, yk_text text);

/* The key under which it has reasoning apart from its content, or NULL. */
const char *yk_message_reasoning_key(const json_t *message);

/* The object in a tool call that has its "name" and "arguments". */
json_t *yk_call_function(json_t *call);

#endif
