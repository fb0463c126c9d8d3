/* A conversation as rows, in which each reply follows its own prompt and has its loss once. */
#ifndef YK_DATA_TASKS_CHAT_ROWS_H
#define YK_DATA_TASKS_CHAT_ROWS_H

#include "data/tasks/conversation.h"

/* To predict, it is one row: the prompt. */
int yk_encode_conversation(const yk_reading *reading, const yk_conversation *conversation,
                           yk_worker *worker, yk_example *example);

#endif
