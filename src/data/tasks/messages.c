#include "data/tasks/messages.h"

#include <string.h>
#include <strings.h>

#include "base/printable.h"
#include "data/files/cells.h"
#include "data/record.h"
#include "data/tasks/content.h"
#include "data/tasks/inner_results.h"
#include "data/tasks/slices.h"

/* ShareGPT's role for a turn whose text is a tool call. */
#define CALLER "function_call"

static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};

bool yk_message_has_role(const json_t *message, const char *role)
{
    return !strcmp(yk_text_of(json_object_get(message, "role")).data, role);
}

yk_text yk_message_text(const json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    const json_t *part = json_array_size(content) == 1 ? json_array_get(content, 0) : NULL;
    return yk_text_of(part ? json_object_get(part, "text") : content);
}

int yk_message_set_text(const yk_chat *chat, json_t *message, yk_text text)
{
    json_t *string = json_stringn_nocheck(text.size ? text.data : "", text.size);
    return yk_json_put(
        message, "content",
        chat->format.needs_parts ? json_pack("[{ssso}]", "type", "text", "text", string) : string);
}

const char *yk_message_reasoning_key(const json_t *message)
{
    for (size_t i = 0; i < YK_COUNT(reasoning_keys); i++)
        if (!yk_value_is_empty(json_object_get(message, reasoning_keys[i])))
            return reasoning_keys[i];
    return NULL;
}

json_t *yk_call_function(json_t *call)
{
    json_t *function = json_object_get(call, "function");
    return function ? function : call;
}

static bool template_names(const yk_chat *chat, const char *word)
{
    char quoted[2][64];
    snprintf(quoted[0], sizeof quoted[0], "'%.60s'", word);
    snprintf(quoted[1], sizeof quoted[1], "\"%.60s\"", word);
    return yk_chat_mentions(chat->tokenizer, quoted[0]) ||
           yk_chat_mentions(chat->tokenizer, quoted[1]);
}

static int find_role(const yk_chat *chat, const char *given, const char **role)
{
    static const char *const names[][2] = {{"user", "user"},
                                           {"assistant", "assistant"},
                                           {"system", "system"},
                                           {"tool", "tool"},
                                           {"human", "user"},
                                           {"prompter", "user"},
                                           {"gpt", "assistant"},
                                           {"chatgpt", "assistant"},
                                           {"bing", "assistant"},
                                           {"bard", "assistant"},
                                           {"model", "assistant"},
                                           {"bot", "assistant"},
                                           {"ai", "assistant"},
                                           {"function", "tool"},
                                           {"observation", "tool"},
                                           {"ipython", "tool"},
                                           {"tool_response", "tool"},
                                           {"function_response", "tool"},
                                           {"function-response", "tool"},
                                           {"function_call", CALLER},
                                           {"function-call", CALLER},
                                           {"tool_call", CALLER}};
    *role = given;
    for (size_t i = 0; i < YK_COUNT(names); i++) {
        if (strcasecmp(given, names[i][0]) != 0)
            continue;
        /* Some templates know a tool's result only by one of its other names. */
        bool keeps_name = !strcmp(names[i][1], "tool") && strcmp(given, "tool") != 0 &&
                          !template_names(chat, "tool") && template_names(chat, given);
        *role = keeps_name ? given : names[i][1];
        return YOKE_OK;
    }
    if (!strcasecmp(given, "developer"))
        *role = chat->format.takes_developer ? "developer" : "system";
    else if (!*given || !template_names(chat, given))
        return yk_fail(YOKE_EINVALID,
                       "the role \"%.40s\" is not known, here or to the chat template; use system, "
                       "user, assistant or tool",
                       yk_printable(given).text);
    return YOKE_OK;
}

/* Drops the keys that say nothing, since templates ask whether a key is there. */
static int copy_keys(json_t *given, json_t *message)
{
    static const char *const masks[] = {"train", "training",  "trainable", "train_detail",
                                        "loss",  "loss_mask", "mask"};
    static const char *const media[] = {"audio", "image", "images"};
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        bool is_role = !strcmp(key, "from") && !yk_json_field(given, "role");
        bool is_content = !strcmp(key, "value") && !yk_json_field(given, "content");
        if (!json_is_null(value))
            YK_TRY(yk_json_put(message,
                               is_role      ? "role"
                               : is_content ? "content"
                                            : key,
                               json_incref(value)));
    }
    for (size_t i = 0; i < YK_COUNT(masks); i++)
        if (json_object_get(message, masks[i]))
            return yk_fail(YOKE_EUNSUPPORTED,
                           "\"%s\" is not supported; remove it, and give \"weight\": 0 to a reply "
                           "that is not to be learnt",
                           masks[i]);
    for (size_t i = 0; i < YK_COUNT(media); i++)
        if (!yk_value_is_empty(json_object_get(message, media[i])))
            return yk_fail(YOKE_EUNSUPPORTED,
                           "it has \"%s\", and only text can be learnt; remove it", media[i]);
    return YOKE_OK;
}

static int read_weight(yk_chat_message *message)
{
    const json_t *weight = json_object_get(message->json, "weight");
    if (!weight)
        return YOKE_OK;
    double number = json_is_true(weight) ? 1 : json_number_value(weight);
    if ((!json_is_number(weight) && !json_is_boolean(weight)) || (number != 0 && number != 1))
        return yk_fail(YOKE_EINVALID, "\"weight\" must be 0, for no loss, or 1");
    if (number == 1 && !message->is_reply)
        return yk_fail(YOKE_EINVALID, "its \"weight\" is 1, and only the assistant's turns have a "
                                      "weight; remove it, or make it 0");
    message->has_no_weight = number == 0 && message->is_reply;
    return YOKE_OK;
}

static json_t *as_tool_calls(json_t *functions)
{
    json_auto_t *calls = json_array();
    json_t *function;
    size_t i;
    json_array_foreach (functions, i, function)
        if (yk_json_push(calls, json_pack("{sssO}", "type", "function", "function",
                                          yk_call_function(function))))
            return NULL;
    return json_incref(calls);
}

/* The turn stays text if it is not a call in JSON, or if the template has no form for calls. */
static int read_caller(const yk_chat *chat, json_t *message)
{
    json_auto_t *functions = NULL;
    int status = yk_value_parse_list(json_object_get(message, "content"), "content", &functions);
    if (status == YOKE_ENOMEM)
        return status;
    if (!json_object_get(yk_call_function(json_array_get(functions, 0)), "name") ||
        !yk_chat_mentions(chat->tokenizer, "tool_calls"))
        return YOKE_OK;
    json_object_del(message, "content");
    return yk_json_put(message, "tool_calls", as_tool_calls(functions));
}

/* A null among the arguments is the caller's own, unless `datasets` has been at the record. */
static int read_call(const yk_message_rules *rules, json_t *given, json_t *calls)
{
    json_t *call = yk_value_without_nulls(given, false);
    YK_TRY(yk_json_push(calls, call));
    json_t *function = yk_call_function(call);
    json_t *arguments = yk_json_field(yk_call_function(given), "arguments");
    if (!json_is_string(json_object_get(function, "name")))
        return yk_fail(YOKE_EINVALID, "a tool call must have a \"function\" with a \"name\"");
    if (!json_is_string(arguments))
        return arguments && !rules->has_padded_keys
                   ? yk_json_put(function, "arguments", json_incref(arguments))
                   : YOKE_OK;
    if (rules->chat->format.takes_argument_text)
        return YOKE_OK;
    json_t *parsed = NULL;
    YK_TRY(yk_value_parse(arguments, "arguments", &parsed));
    return yk_json_put(function, "arguments", parsed ? parsed : json_object());
}

static int read_calls(const yk_message_rules *rules, const yk_chat_message *message)
{
    json_auto_t *given = NULL, *older = NULL, *calls = json_array();
    json_t *json = message->json;
    YK_TRY(yk_value_parse_list(json_object_get(json, "tool_calls"), "tool_calls", &given));
    YK_TRY(yk_value_parse_list(json_object_get(json, "function_call"), "function_call", &older));
    json_object_del(json, "tool_calls");
    json_object_del(json, "function_call");
    if (given && older)
        return yk_fail(YOKE_EINVALID,
                       "it has both \"tool_calls\" and \"function_call\"; remove one");
    if (older)
        given = as_tool_calls(older);
    if (older && !given)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (!given)
        return YOKE_OK;
    if (!message->is_reply)
        return yk_fail(YOKE_EINVALID, "it calls a tool, and only the assistant can");
    if (!yk_chat_mentions(rules->chat->tokenizer, "tool_calls"))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "it calls a tool, and the chat template leaves out tool calls; give one "
                       "that writes them with --chat_template_path");
    if (rules->takes_one_call && json_array_size(given) > 1)
        return yk_fail(YOKE_EINVALID,
                       "it has %zu tool calls, and \"parallel_tool_calls\" is false; remove that",
                       json_array_size(given));
    for (size_t i = 0; i < json_array_size(given); i++)
        YK_TRY(read_call(rules, json_array_get(given, i), calls));
    return yk_json_put(json, "tool_calls", json_incref(calls));
}

static int put_reasoning_in_content(const yk_chat *chat, json_t *message, yk_text reasoning)
{
    const yk_text answer = yk_message_text(message);
    yk_bytes text = {0};
    int status = yk_append_thought(&text, &chat->format.think, reasoning);
    if (!status)
        status = yk_list_append(&text, answer.data, answer.size);
    if (!status)
        status = yk_message_set_text(chat, message, (yk_text){text.items, text.count});
    free(text.items);
    return status;
}

/* The key under which the template takes this message's reasoning, or NULL. */
static const char *wanted_reasoning_key(const yk_chat *chat, const json_t *message)
{
    const yk_chat_format *format = &chat->format;
    if (format->reasons_only_beside_calls && !json_object_get(message, "tool_calls"))
        return NULL;
    if (format->reasoning_key || format->takes_thinking_parts)
        return format->reasoning_key;
    /* A template may write it only if a variable says so. */
    for (size_t i = 0; i < YK_COUNT(reasoning_keys); i++) {
        char member[32];
        snprintf(member, sizeof member, ".%s", reasoning_keys[i]);
        if (template_names(chat, reasoning_keys[i]) || yk_chat_mentions(chat->tokenizer, member))
            return reasoning_keys[i];
    }
    return NULL;
}

/* A template would close the tag itself, and make an answer of the cut-off reasoning. */
static int check_reasoning_ends(const yk_chat *chat, json_t *message)
{
    const char *open = chat->format.think.open, *close = chat->format.think.close;
    if (!chat->format.knows_think_tags)
        return YOKE_OK;
    const yk_text text = yk_trim(yk_message_text(message));
    if (!yk_text_begins(text, (yk_text){open, strlen(open)}) ||
        yk_after_last(text, close) != YK_NOWHERE)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "it opens %s and never closes it, as a reply that was cut off does; "
                   "finish it, or remove the record",
                   open);
}

/* Moves reasoning to where the template looks for it. */
static int read_reasoning(const yk_chat *chat, json_t *message)
{
    const char *key = yk_message_reasoning_key(message);
    if (!key)
        return YOKE_OK;
    json_auto_t *reasoning = json_incref(json_object_get(message, key));
    if (!json_is_string(reasoning))
        return yk_fail(YOKE_EINVALID, "\"%s\" must be text", key);
    for (size_t i = 0; i < YK_COUNT(reasoning_keys); i++) {
        const json_t *other = json_object_get(message, reasoning_keys[i]);
        if (!yk_value_is_empty(other) && !json_equal(other, reasoning))
            return yk_fail(YOKE_EINVALID, "its \"%s\" and \"%s\" differ; remove one", key,
                           reasoning_keys[i]);
        json_object_del(message, reasoning_keys[i]);
    }
    const char *wanted = wanted_reasoning_key(chat, message);
    if (wanted)
        return yk_json_put(message, wanted, json_incref(reasoning));
    if (chat->format.knows_think_tags)
        return put_reasoning_in_content(chat, message, yk_text_of(reasoning));
    return yk_fail(YOKE_EUNSUPPORTED,
                   "the chat template leaves out \"%s\"; move it into \"content\", remove it, or "
                   "give another template with --chat_template_path",
                   key);
}

/* Templates differ in how they want "no content" said. */
static int fill_content(const yk_chat *chat, json_t *given, yk_chat_message *message)
{
    json_t *json = message->json;
    const json_t *content = json_object_get(json, "content");
    if (json_object_get(json, "tool_calls")) {
        bool wants_null =
            chat->format.takes_null_content && (!content || !chat->format.takes_empty_content);
        if (wants_null && yk_value_is_empty(content))
            return yk_json_put(json, "content", json_null());
    } else if (!content && !yk_message_reasoning_key(json) && !yk_has_inner_results(json)) {
        if (!json_object_get(given, "content") && !json_object_get(given, "value"))
            return yk_fail(YOKE_EINVALID, "it has no \"content\"; its keys are [%s]",
                           yk_record_keys(given).text);
        if (!message->is_reply && !yk_message_has_role(json, "tool"))
            return yk_fail(YOKE_EINVALID, "its content is null; fill it in, or remove the message");
        message->is_unanswered = message->is_reply;
    }
    return content ? YOKE_OK : yk_message_set_text(chat, json, (yk_text){"", 0});
}

int yk_message_read(const yk_message_rules *rules, json_t *given, yk_chat_message *message)
{
    const yk_chat *chat = rules->chat;
    *message = (yk_chat_message){.json = json_object()};
    json_t *json = message->json;
    if (!json_is_object(given))
        return yk_fail(YOKE_EINVALID, "it must be an object with a \"role\" and \"content\"");
    YK_TRY(copy_keys(given, json));
    const char *role = json_string_value(json_object_get(json, "role"));
    if (!role)
        return yk_fail(YOKE_EINVALID, "it has no \"role\" or \"from\"; its keys are [%s]",
                       yk_record_keys(given).text);
    YK_TRY(find_role(chat, role, &role));
    bool is_caller = !strcmp(role, CALLER);
    message->is_reply = is_caller || !strcmp(role, "assistant");
    YK_TRY(yk_json_put(json, "role", json_string(is_caller ? "assistant" : role)));
    if (is_caller)
        YK_TRY(read_caller(chat, json));
    YK_TRY(read_weight(message));
    YK_TRY(yk_read_content(chat, json));
    YK_TRY(read_calls(rules, message));
    YK_TRY(yk_read_inner_results(chat, json));
    if (message->is_reply) {
        YK_TRY(check_reasoning_ends(chat, json));
        YK_TRY(read_reasoning(chat, json));
    }
    return fill_content(chat, given, message);
}
