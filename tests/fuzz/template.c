/* Chat templates. */
#include "harness.h"
#include "jinja/jinja.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *source = json_stringn((const char *)data, size); /* NULL unless it is UTF-8 */
    json_auto_t *variables =
        json_pack("{s[{ssss}{ssss}{sssns[{s{sss{sisf}}}]}] sb ss}", "messages", "role", "system",
                  "content", " Sei höflich. ", "role", "user", "content", "a\nb 🦓", "role",
                  "assistant", "content", "tool_calls", "function", "name", "f", "arguments", "n",
                  3, "x", 0.5, "add_generation_prompt", 1, "eos_token", "</s>");
    yk_jinja *template = NULL;
    yk_bytes text = {0};
    if (source && passes(yk_jinja_parse(&template, json_string_value(source))))
        passes(yk_jinja_render(template, variables, &text));
    yk_jinja_free(template);
    free(text.items);
    return 0;
}
