#include "data/tasks/inner_results.h"

#include "data/tasks/messages.h"
#include "data/tasks/slices.h"

#define RESULTS "tool_responses"
#define CONTINUES "yoke: continues the message"

bool yk_has_inner_results(const json_t *message)
{
    return json_object_get(message, RESULTS) && yk_message_has_role(message, "assistant");
}

int yk_read_inner_results(const yk_chat *chat, json_t *message)
{
    json_auto_t *results = NULL;
    YK_TRY(yk_value_parse_list(json_object_get(message, RESULTS), RESULTS, &results));
    json_object_del(message, RESULTS);
    if (!results)
        return YOKE_OK;
    if (!yk_chat_mentions(chat->tokenizer, RESULTS))
        return yk_fail(YOKE_EUNSUPPORTED, "the chat template leaves out \"" RESULTS "\"; give each "
                                          "result a message of its own, with the role \"tool\"");
    return yk_json_put(message, RESULTS, json_incref(results));
}

/* The content follows the results, but reasoning at its start comes before the call. */
int yk_split_at_results(const yk_chat *chat, json_t *message, json_t *messages)
{
    json_t *content = json_object_get(message, "content"), *call = yk_json_copy(message);
    const yk_text text = yk_message_text(message);
    const size_t closed_at = yk_after_last(text, chat->format.think.close);
    const size_t thought = closed_at == YK_NOWHERE ? 0 : closed_at;
    YK_TRY(yk_json_push(messages, call));
    json_object_del(call, RESULTS);
    if (!json_is_null(content))
        YK_TRY(yk_message_set_text(chat, call, (yk_text){text.data, thought}));
    YK_TRY(yk_json_push(messages, json_pack("{ss sb sO}", "role", "tool", CONTINUES, true, RESULTS,
                                            json_object_get(message, RESULTS))));
    if (thought ? thought == text.size : yk_value_is_empty(content))
        return YOKE_OK;
    json_t *answer =
        json_pack("{ss sb sO}", "role", "assistant", CONTINUES, true, "content", content);
    YK_TRY(yk_json_push(messages, answer));
    return thought ? yk_message_set_text(chat, answer,
                                         (yk_text){text.data + thought, text.size - thought})
                   : YOKE_OK;
}

bool yk_continues_message(const json_t *piece)
{
    return json_object_get(piece, CONTINUES);
}

json_t *yk_join_pieces(const json_t *messages)
{
    json_auto_t *joined = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *piece = json_array_get(messages, i);
        const size_t last = json_array_size(joined) - 1;
        if (!yk_continues_message(piece) || i == 0) {
            if (json_array_append(joined, piece) != 0)
                return NULL;
            continue;
        }
        const char *key = json_object_get(piece, RESULTS) ? RESULTS : "content";
        json_t *whole = yk_json_copy(json_array_get(joined, last));
        if (json_array_set_new(joined, last, whole) != 0 ||
            json_object_set(whole, key, json_object_get(piece, key)) != 0)
            return NULL;
        /* Reasoning in the call's content would now stand for an answer, after the results. */
        if (json_object_get(piece, RESULTS) && yk_message_text(whole).size &&
            json_object_set_new(whole, "content", json_string("")) != 0)
            return NULL;
    }
    return json_incref(joined);
}
