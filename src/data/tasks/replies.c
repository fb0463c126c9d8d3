/* A conversation's start is often rendered in another way than the whole, as when old reasoning is
 * dropped. So the reply is found by what changes when a marker stands in for it. */
#include "data/tasks/replies.h"

#include <string.h>

/* U+10FFFD, which is private and which no filter changes. */
#define MARKER "\xF4\x8F\xBF\xBD"

static size_t shared_start(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t size = 0;
    while (size < a_size && size < b_size && a[size] == b[size])
        size++;
    return size;
}

/* The first `count` messages, with `other` in place of number `index`. */
static int render(const yk_conversation *c, size_t count, size_t index, json_t *other, bool asks)
{
    json_auto_t *messages = json_array();
    for (size_t i = 0; i < count; i++)
        YK_TRY(yk_json_push(messages,
                            json_incref(i == index ? other : json_array_get(c->messages, i))));
    YK_TRY(yk_list_reserve(c->scratch, 1));
    return yk_chat_render(c->chat, messages, c->extra, asks, c->scratch);
}

static json_t *stand_in_for(json_t *message)
{
    static const char *const spoken[] = {"tool_calls", "reasoning_content", "reasoning",
                                         "thinking"};
    json_t *other = yk_json_copy(message);
    bool has_parts = json_is_array(json_object_get(message, "content"));
    for (size_t i = 0; i < YK_COUNT(spoken); i++)
        json_object_del(other, spoken[i]);
    json_t *content =
        has_parts ? json_pack("[{ssss}]", "type", "text", "text", MARKER) : json_string(MARKER);
    if (json_object_set_new(other, "content", content) == 0)
        return other;
    json_decref(other);
    return NULL;
}

/* What the scratch holds after its last marker; NULL data if it has none. */
static yk_text after_marker(const yk_bytes *text)
{
    const char *end = text->items + text->count, *after = NULL;
    for (const char *at = text->items;
         (at = memmem(at, (size_t)(end - at), MARKER, strlen(MARKER)));)
        after = at += strlen(MARKER);
    return (yk_text){after, after ? (size_t)(end - after) : 0};
}

/* Whatever follows the generation prompt is the model's to write, even before the content. */
static int start_after_prompt(const yk_conversation *c, size_t index, yk_reply *reply)
{
    const yk_bytes *text = c->scratch;
    YK_TRY(render(c, index, index, NULL, true));
    size_t asked = text->count;
    if (asked >= reply->start || memcmp(text->items, c->whole.data, asked) != 0)
        return YOKE_OK;
    YK_TRY(render(c, index, index, NULL, false));
    if (text->count < asked)
        reply->start = asked;
    return YOKE_OK;
}

/* For a template that accepts a turn only with its tool calls: the turn is what it adds to the
 * messages before it. Its last byte stands for the token that ends it. */
static int find_by_growth(const yk_conversation *c, size_t index, yk_reply *reply)
{
    size_t sizes[2];
    for (size_t i = 0; i < 2; i++) {
        YK_TRY(render(c, index + i, SIZE_MAX, NULL, i == 0));
        sizes[i] = c->scratch->count;
        if (shared_start(c->whole.data, c->whole.size, c->scratch->items, sizes[i]) < sizes[i])
            return yk_fail(YOKE_EUNSUPPORTED,
                           "the chat template rewrites the text around message %zu, a tool call, "
                           "as more follow; give it as a \"completion\" after its \"prompt\"",
                           index + 1);
    }
    if (sizes[1] > sizes[0])
        *reply = (yk_reply){sizes[0], sizes[1] - 1, sizes[1]};
    return YOKE_OK;
}

int yk_find_reply(const yk_conversation *conversation, size_t index, yk_reply *reply)
{
    const yk_conversation *c = conversation;
    const yk_text whole = c->whole;
    size_t count = json_array_size(c->messages);
    json_t *message = json_array_get(c->messages, index);
    json_auto_t *other = stand_in_for(message);
    *reply = (yk_reply){0};
    int status = render(c, count, index, other, false);
    if (status == YOKE_EINVALID && yk_json_field(message, "tool_calls"))
        return find_by_growth(c, index, reply);
    YK_TRY(status);
    yk_text rest = after_marker(c->scratch);
    if (!rest.data)
        return YOKE_OK;
    reply->start = shared_start(whole.data, whole.size, c->scratch->items,
                                c->scratch->count - rest.size - strlen(MARKER));
    reply->end = whole.size;
    for (size_t at = rest.size;
         at > 0 && reply->end > reply->start && rest.data[at - 1] == whole.data[reply->end - 1];
         at--)
        reply->end--;

    if (index + 1 < count) {
        YK_TRY(render(c, index + 1, index, other, false));
        rest = after_marker(c->scratch);
    }
    reply->turn_end = reply->end + shared_start(whole.data + reply->end, whole.size - reply->end,
                                                rest.data, rest.size);
    return index > 0 ? start_after_prompt(c, index, reply) : YOKE_OK;
}
