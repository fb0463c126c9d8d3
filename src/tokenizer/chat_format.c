/* Finds the form in which a template takes messages, by rendering samples. */
#include <string.h>

#include "tokenizer/chat.h"

/* Digits, which no filter changes. */
#define SAMPLE "7305918264"
#define QUESTION "{\"role\": \"user\", \"content\": \"q\"}"
#define OTHER_SAMPLE "4620759381"
#define TEXT_PART(text) "{\"type\": \"text\", \"text\": \"" text "\"}"
#define TWO_PARTS(role) \
    "{\"role\": \"" role "\", \"content\": [" TEXT_PART(SAMPLE) ", " TEXT_PART(OTHER_SAMPLE) "]}"
/* A format for the content, further keys, and the arguments. */
#define CALL                                                                                  \
    "{\"role\": \"assistant\", \"content\": %s, %s \"tool_calls\": [{\"id\": \"abcdefghi\", " \
    "\"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\": %s}}]}"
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
    snprintf(messages, sizeof messages, "[" QUESTION ", " CALL "]", content, "", arguments);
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

/* A call in the form that the template takes, with further `keys`, and then further messages. */
static bool shows_after_call(trial *t, const char *keys, const char *later)
{
    const yk_chat_format *format = &t->chat->format;
    char messages[512];
    snprintf(messages, sizeof messages, "[" QUESTION ", " CALL "%s]",
             format->takes_empty_content || !format->takes_null_content ? "\"\"" : "null", keys,
             format->takes_argument_text ? "\"{}\"" : "{}", later);
    return shows(t, messages, TOOLS, SAMPLE);
}

static bool shows_result(trial *t, const char *content)
{
    char message[160];
    snprintf(message, sizeof message,
             ", {\"role\": \"tool\", \"tool_call_id\": \"abcdefghi\", \"name\": \"f\", "
             "\"content\": %s}",
             content);
    return shows_after_call(t, "", message);
}

static void try_results(trial *t, yk_chat_format *format)
{
    const bool takes_text = shows_result(t, "\"" SAMPLE "\"");
    format->takes_result_object = !takes_text || shows_result(t, "{\"k\": " SAMPLE "}");
    format->takes_result_list = !takes_text || shows_result(t, "[{\"k\": " SAMPLE "}]");
}

/* Whether it writes the text of both parts, and not the list itself. */
static bool shows_parts(trial *t, const char *messages)
{
    return shows(t, messages, "{}", SAMPLE) && wrote(t, OTHER_SAMPLE) && !wrote(t, "'" SAMPLE) &&
           !wrote(t, "\"" SAMPLE);
}

static void try_parts(trial *t, yk_chat_format *format)
{
    format->needs_parts =
        !shows(t, "[{\"role\": \"user\", \"content\": \"" SAMPLE "\"}]", "{}", SAMPLE) &&
        shows(t, "[{\"role\": \"user\", \"content\": [" TEXT_PART(SAMPLE) "]}]", "{}", SAMPLE);
    format->takes_system_parts = shows_parts(t, "[" TWO_PARTS("system") ", " QUESTION "]");
    format->takes_user_parts = shows_parts(t, "[" TWO_PARTS("user") "]");
    format->takes_reply_parts = shows_parts(t, "[" QUESTION ", " TWO_PARTS("assistant") "]");
    format->takes_thinking_parts = shows_parts(
        t, "[" QUESTION ", {\"role\": \"assistant\", \"content\": [{\"type\": \"thinking\", "
           "\"thinking\": \"" SAMPLE "\"}, " TEXT_PART(OTHER_SAMPLE) "]}]");
}

static void try_reasoning_keys(trial *t, yk_chat_format *format)
{
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    char text[256];
    for (size_t i = 0; i < YK_COUNT(keys) && !format->reasoning_key; i++) {
        snprintf(text, sizeof text,
                 "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"a\", \"%s\": \"" SAMPLE
                 "\"}]",
                 keys[i]);
        if (shows(t, text, "{}", SAMPLE))
            format->reasoning_key = keys[i];
    }
    for (size_t i = 0; i < YK_COUNT(keys) && !format->reasoning_key; i++) {
        snprintf(text, sizeof text, "\"%s\": \"" SAMPLE "\",", keys[i]);
        format->reasons_only_beside_calls = shows_after_call(t, text, "");
        if (format->reasons_only_beside_calls)
            format->reasoning_key = keys[i];
    }
}

static void find_think_tags(const yoke_tokenizer *tokenizer, yk_chat_format *format)
{
    /* The tags, and the white space inside and after them. */
    static const yk_think_tags known[] = {{"<think>", "</think>", "\n", "\n\n"},
                                          {"<thought>", "</thought>", "\n", "\n\n"},
                                          {"<thinking>", "</thinking>", "\n", "\n\n"},
                                          {"<seed:think>", "</seed:think>", "\n", "\n\n"},
                                          {"[THINK]", "[/THINK]", "", ""},
                                          {"<|channel>thought", "<channel|>", "\n", ""}};
    for (size_t i = 0; i < YK_COUNT(known) && !format->knows_think_tags; i++) {
        format->knows_think_tags = yk_chat_mentions(tokenizer, known[i].open) ||
                                   yk_chat_mentions(tokenizer, known[i].close);
        format->think = known[format->knows_think_tags ? i : 0];
    }
}

int yk_chat_find_format(yk_chat *chat)
{
    trial t = {.chat = chat};
    yk_chat_format *format = &chat->format;
    *format = (yk_chat_format){0};
    format->takes_developer = shows(
        &t, "[{\"role\": \"developer\", \"content\": \"" SAMPLE "\"}, " QUESTION "]", "{}", SAMPLE);
    try_parts(&t, format);
    try_calls(&t, format);
    try_results(&t, format);
    try_reasoning_keys(&t, format);
    find_think_tags(chat->tokenizer, format);
    free(t.text.items);
    return t.status;
}
