#include "data/tasks/omissions.h"

#include "base/printable.h"
#include "data/tasks/messages.h"

/* Each message's text is replaced by these digits and its index, which no filter changes. */
#define MARK "7305918264"
enum { INDEX_DIGITS = 9 };

static bool is_checked(const json_t *message)
{
    const json_t *first_part = json_array_get(json_object_get(message, "content"), 0);
    return !yk_message_has_role(message, "assistant") &&
           (yk_message_text(message).size ||
            json_string_length(json_object_get(first_part, "text")));
}

static int mark_messages(const yk_chat *chat, json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!is_checked(json_array_get(messages, i)))
            continue;
        char mark[40];
        int size = snprintf(mark, sizeof mark, MARK "%0*zu", INDEX_DIGITS, i);
        json_t *copy = yk_json_copy(json_array_get(messages, i));
        if (json_array_set_new(messages, i, copy) != 0)
            return yk_fail(YOKE_ENOMEM, "out of memory");
        YK_TRY(yk_message_set_text(chat, copy, (yk_text){mark, (size_t)size}));
    }
    return YOKE_OK;
}

static int check_marks(const yk_conversation *c, const json_t *messages, const yk_bytes *text)
{
    size_t count = json_array_size(messages);
    YK_AUTO_FREE bool *is_shown = yk_alloc(count, sizeof *is_shown);
    if (!is_shown)
        return YOKE_ENOMEM;
    const char *end = text->items + text->count;
    for (const char *at = text->items; (at = memmem(at, (size_t)(end - at), MARK, strlen(MARK)));) {
        char digits[INDEX_DIGITS + 1] = "";
        at += strlen(MARK);
        memcpy(digits, at, YK_MIN((size_t)(end - at), INDEX_DIGITS));
        size_t index = strtoul(digits, NULL, 10);
        if (index < count)
            is_shown[index] = true;
    }
    for (size_t i = 0; i < count; i++) {
        const json_t *message = json_array_get(messages, i);
        if (is_checked(message) && !is_shown[i])
            return yk_blame_message(
                c, i,
                yk_fail(YOKE_EUNSUPPORTED,
                        "the chat template leaves out this \"%.40s\" message; move its text "
                        "into a user's message, or give another template with "
                        "--chat_template_path",
                        yk_printable(json_string_value(json_object_get(message, "role"))).text));
    }
    return YOKE_OK;
}

/* `text` is what the messages give with all the variables. */
static int check_variable(const yk_conversation *c, json_t *messages, const char *name,
                          const yk_bytes *text)
{
    if (yk_value_is_empty(json_object_get(c->variables, name)))
        return YOKE_OK;
    json_auto_t *others = yk_json_copy(c->variables);
    if (!others)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    json_object_del(others, name);
    yk_bytes without = {0};
    yk_conversation other = *c;
    other.variables = others;
    int status = yk_conversation_render(&other, messages, true, &without);
    bool is_same = !status && without.count == text->count &&
                   (!text->count || !memcmp(without.items, text->items, text->count));
    free(without.items);
    if (is_same)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "the chat template leaves out \"%s\"; give one that writes them with "
                       "--chat_template_path, or remove them",
                       name);
    return status == YOKE_ENOMEM ? status : YOKE_OK;
}

static int check_prompt(const yk_conversation *c, json_t *messages, yk_bytes *text)
{
    YK_TRY(mark_messages(c->chat, messages));
    int status = yk_conversation_render(c, messages, true, text);
    /* If the template objects to the real messages too, rendering those will say so. */
    if (status)
        return status == YOKE_ENOMEM ? status : YOKE_OK;
    YK_TRY(check_marks(c, messages, text));
    YK_TRY(check_variable(c, messages, "tools", text));
    return check_variable(c, messages, "documents", text);
}

int yk_check_omissions(const yk_conversation *conversation)
{
    size_t count = json_array_size(conversation->messages);
    while (count &&
           yk_message_has_role(json_array_get(conversation->messages, count - 1), "assistant"))
        count--;
    json_auto_t *messages = yk_conversation_part(conversation, count, 0, 0);
    yk_bytes text = {0};
    int status = count ? check_prompt(conversation, messages, &text) : YOKE_OK;
    free(text.items);
    return status;
}
