#include "tokenizer/chat.h"

#include "base/printable.h"
#include "tokenizer/pipeline.h"

/* Files overrule the config, which has one template or a list of named ones. */
static const char *find_template(const yoke_tokenizer *tokenizer, const char *name)
{
    const yk_tokenizer_files *files = &tokenizer->files;
    const json_t *listed = json_object_get(files->config, "chat_template"), *entry;
    bool is_default = !strcmp(name, "default");
    char path[64];
    snprintf(path, sizeof path, "additional_chat_templates/%s.jinja", name);
    if (json_object_size(files->chat_templates))
        return json_string_value(
            json_object_get(files->chat_templates, is_default ? "chat_template.jinja" : path));
    size_t i;
    json_array_foreach (listed, i, entry)
        if (!strcmp(yk_read_text(entry, "name", "").data, name))
            return json_string_value(json_object_get(entry, "template"));
    return json_string_value(is_default && json_is_string(listed) ? listed
                                                                  : json_object_get(listed, name));
}

bool yk_tokenizer_has_chat(const yoke_tokenizer *tokenizer)
{
    return find_template(tokenizer, "default") != NULL;
}

bool yk_chat_mentions(const yoke_tokenizer *tokenizer, const char *text)
{
    const char *usual = find_template(tokenizer, "default");
    const char *for_tools = find_template(tokenizer, "tool_use");
    return (usual && strstr(usual, text)) || (for_tools && strstr(for_tools, text));
}

bool yk_chat_uses_date(const yoke_tokenizer *tokenizer)
{
    return yk_chat_mentions(tokenizer, "strftime_now");
}

static int blame_template(int status)
{
    if (status == YOKE_EUNSUPPORTED)
        return yk_fail(status,
                       "the chat template, %s; give a simpler one with --chat_template_path",
                       yoke_error_last());
    return status ? yk_fail(status, "the chat template, %s", yoke_error_last()) : YOKE_OK;
}

int yk_chat_open(yk_chat *chat, const yoke_tokenizer *tokenizer)
{
    const char *usual = find_template(tokenizer, "default");
    const char *for_tools = find_template(tokenizer, "tool_use");
    *chat = (yk_chat){.tokenizer = tokenizer};
    if (!usual)
        return yk_fail(YOKE_ENOTFOUND, "the model has no chat template; give a Jinja file with "
                                       "--chat_template_path, or use a chat model");
    YK_TRY(blame_template(yk_jinja_parse(&chat->usual, usual)));
    return for_tools ? blame_template(yk_jinja_parse(&chat->for_tools, for_tools)) : YOKE_OK;
}

void yk_chat_close(yk_chat *chat)
{
    yk_jinja_free(chat->usual);
    yk_jinja_free(chat->for_tools);
    *chat = (yk_chat){0};
}

int yk_chat_set_date(yk_chat *chat, const char *date)
{
    if (!date)
        return YOKE_OK;
    struct tm day = {0};
    char spelled[32] = "";
    /* timegm() sets the day of the week, and moves a day such as February 30 into March. */
    if (strptime(date, "%Y-%m-%d", &day) && timegm(&day) != -1)
        strftime(spelled, sizeof spelled, "%Y-%m-%d", &day);
    if (!*spelled || strcmp(spelled, date) != 0)
        return yk_fail(YOKE_EINVALID,
                       "--chat_template_date is \"%s\"; give a day such as 2025-01-31",
                       yk_printable(date).text);
    yk_jinja_set_time(chat->usual, &day);
    if (chat->for_tools)
        yk_jinja_set_time(chat->for_tools, &day);
    return YOKE_OK;
}

int yk_chat_render(const yk_chat *chat, json_t *messages, json_t *extra, bool add_generation_prompt,
                   yk_bytes *out)
{
    json_auto_t *variables =
        json_pack("{snsnsb}", "tools", "documents", "add_generation_prompt", add_generation_prompt);
    const char *role;
    const json_t *id;
    json_object_foreach (chat->tokenizer->roles, role, id) {
        json_t *token = json_object_get(chat->tokenizer->files.config, role);
        if (token)
            YK_TRY(yk_json_put(variables, role, json_incref(token)));
    }
    if (extra && json_object_update(variables, extra) != 0)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(yk_json_put(variables, "messages", json_incref(messages)));
    bool has_tools = chat->for_tools && yk_is_set(json_object_get(variables, "tools"));
    return blame_template(
        yk_jinja_render(has_tools ? chat->for_tools : chat->usual, variables, out));
}

int yk_chat_write_json(json_t *value, yk_bytes *out)
{
    json_auto_t *variables = json_object();
    yk_jinja *template = NULL;
    YK_TRY(yk_json_put(variables, "value", json_incref(value)));
    YK_TRY(yk_jinja_parse(&template, "{{ value | tojson }}"));
    int status = yk_jinja_render(template, variables, out);
    yk_jinja_free(template);
    return status;
}

int yoke_tokenizer_apply_chat_template(const yoke_tokenizer *tokenizer, const char *messages,
                                       bool add_generation_prompt, char **text, size_t *size)
{
    json_auto_t *given = json_loads(messages, JSON_ALLOW_NUL, NULL);
    json_t *list = json_is_object(given) ? json_object_get(given, "messages") : given;
    yk_chat chat = {0};
    yk_bytes out = {0};
    int status = json_is_array(list) ? yk_chat_open(&chat, tokenizer)
                                     : yk_fail(YOKE_EINVALID, "the messages must be a JSON list");
    if (!status)
        status =
            yk_chat_render(&chat, list, list == given ? NULL : given, add_generation_prompt, &out);
    if (!status)
        status = yk_list_push(&out, '\0');
    yk_chat_close(&chat);
    if (status)
        free(out.items);
    *text = status ? NULL : out.items;
    if (size)
        *size = status ? 0 : out.count - 1;
    return status;
}
