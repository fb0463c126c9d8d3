#include "data/tasks/content.h"

#include <string.h>

#include "base/printable.h"
#include "data/files/cells.h"
#include "data/tasks/messages.h"
#include "data/tasks/slices.h"

int yk_append_thought(yk_bytes *out, const yk_think_tags *tags, yk_text reasoning)
{
    const size_t inside = strlen(tags->inside);
    const yk_text pieces[] = {
        {tags->open, strlen(tags->open)},        {tags->inside, inside},
        inside ? yk_trim(reasoning) : reasoning, {tags->inside, inside},
        {tags->close, strlen(tags->close)},      {tags->after, strlen(tags->after)}};
    for (size_t i = 0; i < YK_COUNT(pieces); i++)
        YK_TRY(yk_list_append(out, pieces[i].data, pieces[i].size));
    return YOKE_OK;
}

static const char *type_of(const json_t *part)
{
    return yk_text_of(json_object_get(part, "type")).data;
}

/* NULL unless it is a string or a text part. */
static json_t *text_in(json_t *part)
{
    const char *type = type_of(part);
    json_t *text =
        !strcmp(type, "text") || !strcmp(type, "input_text") || !strcmp(type, "output_text")
            ? json_object_get(part, "text")
            : part;
    return json_is_string(text) ? text : NULL;
}

/* NULL unless it is a part of reasoning, whose text may itself be a list of one part. */
static json_t *reasoning_in(const json_t *part)
{
    json_t *inner = strcmp(type_of(part), "thinking") ? NULL : json_object_get(part, "thinking");
    return text_in(json_array_size(inner) == 1 ? json_array_get(inner, 0) : inner);
}

static int append_parts(const yk_chat_format *format, yk_bytes *out, const json_t *parts,
                        size_t first)
{
    for (size_t i = first; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        const yk_text text = yk_text_of(text_in(part));
        if (text_in(part))
            YK_TRY(yk_list_append(out, text.data, text.size));
        else if (reasoning_in(part) && format->knows_think_tags)
            YK_TRY(yk_append_thought(out, &format->think, yk_text_of(reasoning_in(part))));
        else
            return yk_fail(YOKE_EUNSUPPORTED,
                           "part %zu of its content has the type \"%.40s\"; only parts with the "
                           "type \"text\" and a \"text\" can be learnt",
                           i + 1, yk_printable(type_of(part)).text);
    }
    return YOKE_OK;
}

/* A template may trim each part, or write something between them, so it gets the list if it can
 * take it. A reply that thinks or calls a tool is one text, which replies.c checks and restores. */
static bool keeps_parts(const yk_chat_format *format, const json_t *message, const json_t *parts,
                        yk_text joined)
{
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!json_is_object(json_array_get(parts, i)) || !text_in(json_array_get(parts, i)))
            return false;
    if (!joined.size)
        return false;
    if (yk_message_has_role(message, "assistant"))
        return format->takes_reply_parts && !yk_message_reasoning_key(message) &&
               yk_value_is_empty(json_object_get(message, "tool_calls")) &&
               yk_value_is_empty(json_object_get(message, "function_call")) &&
               yk_after_last(joined, format->think.open) == YK_NOWHERE &&
               yk_after_last(joined, format->think.close) == YK_NOWHERE;
    return yk_message_has_role(message, "user")
               ? format->takes_user_parts
               : yk_message_has_role(message, "system") && format->takes_system_parts;
}

/* Each part gets just a type and a text, since templates ask whether "image" is among its keys. */
static int set_parts(json_t *message, const json_t *parts)
{
    json_auto_t *plain = json_array();
    for (size_t i = 0; i < json_array_size(parts); i++)
        YK_TRY(yk_json_push(
            plain, json_pack("{sssO}", "type", "text", "text", text_in(json_array_get(parts, i)))));
    return yk_json_put(message, "content", json_incref(plain));
}

static int read_parts(const yk_chat *chat, json_t *message, const json_t *parts, yk_bytes *text)
{
    json_t *reasoning = reasoning_in(json_array_get(parts, 0));
    const bool moves = reasoning && yk_message_has_role(message, "assistant") &&
                       !yk_message_reasoning_key(message);
    if (moves)
        YK_TRY(yk_json_put(message, "thinking", json_incref(reasoning)));
    YK_TRY(append_parts(&chat->format, text, parts, moves));
    return keeps_parts(&chat->format, message, parts, yk_slice_of_all(text))
               ? set_parts(message, parts)
               : yk_message_set_text(chat, message, yk_slice_of_all(text));
}

static bool is_data_from_tool(const json_t *message, const json_t *content)
{
    if (yk_message_has_role(message, "user") || yk_message_has_role(message, "assistant") ||
        yk_message_has_role(message, "system") || yk_message_has_role(message, "developer"))
        return false;
    const char *type = type_of(json_array_get(content, 0));
    bool has_parts = strstr(type, "text") || strstr(type, "image") || strstr(type, "audio");
    return json_is_object(content) || (json_is_array(content) && !has_parts);
}

/* `text` is room to work in. */
static int convert(const yk_chat *chat, json_t *message, json_t *content, yk_bytes *text)
{
    if (is_data_from_tool(message, content)) {
        /* A tool may return any JSON, which some templates write out in a way of their own. */
        if (json_is_object(content) ? chat->format.takes_result_object
                                    : chat->format.takes_result_list)
            return YOKE_OK;
        YK_TRY(yk_chat_write_json(content, text));
    } else if (json_is_array(content) || json_is_object(content)) {
        json_auto_t *parts = NULL;
        YK_TRY(yk_value_parse_list(content, "content", &parts));
        return read_parts(chat, message, parts, text);
    } else {
        YK_TRY(yk_value_append_text(text, content, "content"));
    }
    return yk_message_set_text(chat, message, yk_slice_of_all(text));
}

int yk_read_content(const yk_chat *chat, json_t *message)
{
    json_t *content = json_object_get(message, "content");
    json_t *refusal = json_object_get(message, "refusal");
    if (!yk_value_is_empty(refusal)) {
        if (!yk_value_is_empty(content))
            return yk_fail(YOKE_EINVALID, "it has both \"content\" and \"refusal\"; remove one");
        content = refusal;
    }
    if (!content || (json_is_string(content) && content != refusal && !chat->format.needs_parts))
        return YOKE_OK;
    yk_bytes text = {0};
    int status = convert(chat, message, content, &text);
    free(text.items);
    return status;
}
