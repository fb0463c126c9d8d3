/* Finds the form in which a template takes messages, by rendering samples. */
#include <string.h>

#include "tokenizer/chat.h"

/* Digits, which no filter changes. */
#define SAMPLE "7305918264"
#define QUESTION "{\"role\": \"user\", \"content\": \"q\"}"
#define TOOLS                                                                                 \
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": " \
    "\"d\", \"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}]}"

typedef struct {
    const yk_chat *chat;
    yk_bytes text; /* the last sample's */
    int status;
} trial;

static bool wrote(const trial *t, const char *wanted)
{
    return t->text.count && memmem(t->text.items, t->text.count, wanted, strlen(wanted));
}

/* Whether the template accepts the messages and writes `wanted`. Both inputs are JSON. */
static bool shows(trial *t, const char *messages, const char *variables, const char *wanted)
{
    if (t->status)
        return false;
    json_auto_t *list = json_loads(messages, 0, NULL), *extra = json_loads(variables, 0, NULL);
    int status = list && extra ? yk_chat_render(t->chat, list, extra, false, &t->text)
                               : yk_fail(YOKE_ENOMEM, "out of memory");
    if (status == YOKE_ENOMEM)
        t->status = status;
    return !status && wrote(t, wanted);
}

static bool shows_call(trial *t, const char *content, const char *arguments, const char *wanted)
{
    char messages[512];
    snprintf(messages, sizeof messages,
             "[" QUESTION ", {\"role\": \"assistant\", \"content\": %s, \"tool_calls\": [{\"id\": "
             "\"abcdefghi\", \"type\": \"function\", \"function\": {\"name\": \"f\", "
             "\"arguments\": %s}}]}]",
             content, arguments);
    return shows(t, messages, TOOLS, wanted);
}

static bool shows_arguments(trial *t, const char *arguments, const char *wanted)
{
    return shows_call(t, "\"\"", arguments, wanted) || shows_call(t, "null", arguments, wanted);
}

/* Arguments stay a string if the template writes that as it writes the object, or takes no object.
 * Others would quote it once more, or have a notation of their own. */
static void try_calls(trial *t, yk_chat_format *format)
{
    const char *object = "{\"k\": " SAMPLE "}", *text = "\"{\\\"k\\\": " SAMPLE "}\"";
    format->takes_argument_text = shows_arguments(t, text, object) &&
                                  (shows_arguments(t, object, object) ||
                                   !shows_arguments(t, object, SAMPLE) || wrote(t, "{'k': "));
    const char *arguments = format->takes_argument_text ? text : object;
    format->takes_empty_content = shows_call(t, "\"\"", arguments, SAMPLE);
    format->takes_null_content = shows_call(t, "null", arguments, SAMPLE) &&
                                 !(format->takes_empty_content && wrote(t, "None"));
}

static void try_reasoning(trial *t, yk_chat_format *format)
{
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    static const char *const tags[][2] = {{"<think>", "</think>"},
                                          {"<thought>", "</thought>"},
                                          {"<thinking>", "</thinking>"},
                                          {"<seed:think>", "</seed:think>"},
                                          {"[THINK]", "[/THINK]"}};
    for (size_t i = 0; i < YK_COUNT(keys) && !format->reasoning_key; i++) {
        char messages[256];
        snprintf(messages, sizeof messages,
                 "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"a\", \"%s\": \"" SAMPLE
                 "\"}]",
                 keys[i]);
        if (shows(t, messages, "{}", SAMPLE))
            format->reasoning_key = keys[i];
    }
    size_t found = 0;
    for (size_t i = 0; i < YK_COUNT(tags) && !format->knows_think_tags; i++) {
        format->knows_think_tags = yk_chat_mentions(t->chat->tokenizer, tags[i][0]) ||
                                   yk_chat_mentions(t->chat->tokenizer, tags[i][1]);
        found = format->knows_think_tags ? i : 0;
    }
    format->think_open = tags[found][0];
    format->think_close = tags[found][1];
}

int yk_chat_find_format(yk_chat *chat)
{
    trial t = {.chat = chat};
    yk_chat_format *format = &chat->format;
    *format = (yk_chat_format){0};
    format->takes_developer = shows(
        &t, "[{\"role\": \"developer\", \"content\": \"" SAMPLE "\"}, " QUESTION "]", "{}", SAMPLE);
    format->needs_parts =
        !shows(&t, "[{\"role\": \"user\", \"content\": \"" SAMPLE "\"}]", "{}", SAMPLE) &&
        shows(&t,
              "[{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"" SAMPLE
              "\"}]}]",
              "{}", SAMPLE);
    try_calls(&t, format);
    try_reasoning(&t, format);
    free(t.text.items);
    return t.status;
}
