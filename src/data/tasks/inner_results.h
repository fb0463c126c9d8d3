/* A message of the assistant's may hold its tools' results, as Gemma's "tool_responses" do, and
 * those get no loss. So a conversation keeps such a message as pieces: the call, the results, and
 * the answer if there is one. They are put together again for the template. */
#ifndef YK_DATA_TASKS_INNER_RESULTS_H
#define YK_DATA_TASKS_INNER_RESULTS_H

#include "tokenizer/chat.h"

/* Leaves the results as a list, or removes their key if there are none. */
int yk_read_inner_results(const yk_chat *chat, json_t *message);

bool yk_has_inner_results(const json_t *message);

/* Appends the pieces of a message that has been read. */
int yk_split_at_results(const yk_chat *chat, json_t *message, json_t *messages);

/* Whether it is a piece other than the first. */
bool yk_continues_message(const json_t *piece);

/* A new list, or NULL if memory runs short. */
json_t *yk_join_pieces(const json_t *messages);

#endif
