/* Prints docs/options.md from the option table. */
#include <stdio.h>

#include "base/memory.h"
#include "options/catalog.h"

static const char introduction[] =
    "# Options\n\n"
    "<!-- Made by `make docs` from src/options. -->\n\n"
    "Options have the names, defaults and meanings of `TrainingArguments` and the example scripts. "
    "Write\n"
    "`--a_b value`, `--a-b value` or `--a_b=value`. A bool takes an optional `true` or `false`, "
    "and\n"
    "`--no_NAME` turns it off. An argument that ends in `.json` is a file with an object of "
    "options,\n"
    "unless it is a flag's value or follows a data file; a later value replaces an earlier one.\n"
    "A path may start with `~`. The older names `evaluation_strategy`, `no_cuda` and\n"
    "`use_auth_token` work too.\n\n"
    "Every field of `TrainingArguments` is here: supported, [refused](#refused) or\n"
    "[needless](#needless-here). `plan` takes all that `train` does.\n";

/* A bar would end the table's cell. */
static void print_alternatives(const char *text)
{
    for (; *text; text++)
        printf("%s", *text == '|' ? ", " : (char[]){*text, '\0'});
}

static void print_option(const yk_option *option)
{
    const yoke_option_info *info = &option->info;
    printf("| `--%s` | ", info->name);
    print_alternatives(info->type);
    printf(" | %s |", info->default_value ? info->default_value : "");
    for (const char *const *command = yk_commands; *command; command++)
        if (yk_command_takes(*command, option) &&
            (strcmp(*command, "plan") != 0 || !yk_command_takes("train", option)))
            printf(" %s", *command);
    printf(" | %s |\n", info->help);
}

static bool is_first_with_its_reason(size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (!strcmp(yk_refusal_at(i)->reason, yk_refusal_at(index)->reason))
            return false;
    return true;
}

static void print_refusals(const char *reason)
{
    const yk_refusal *refusal;
    printf("| %s |", reason);
    for (size_t i = 0; (refusal = yk_refusal_at(i)); i++) {
        if (strcmp(refusal->reason, reason) != 0)
            continue;
        printf(" `%s`%s", refusal->name, *refusal->accepted ? " (" : "");
        print_alternatives(refusal->accepted);
        printf("%s", *refusal->accepted ? ")" : "");
    }
    printf(" |\n");
}

int main(void)
{
    const char *group = "";
    printf("%s", introduction);
    for (size_t i = 0; i < YK_OPTION_COUNT; i++) {
        if (strcmp(group, yk_option_table[i].info.group) != 0)
            printf("\n## %s\n\n| Option | Value | Default | Commands | Meaning |\n"
                   "|---|---|---|---|---|\n",
                   group = yk_option_table[i].info.group);
        print_option(&yk_option_table[i]);
    }
    for (size_t i = 0; yk_refusal_at(i); i++) {
        if (i == 0 || yk_is_needless(i) != yk_is_needless(i - 1))
            printf("\n## %s\n\nThese are errors, except at a value in brackets, which says what "
                   "yoke does anyway.\n\n| Why | Options |\n|---|---|\n",
                   yk_is_needless(i) ? "Needless here" : "Refused");
        if (is_first_with_its_reason(i))
            print_refusals(yk_refusal_at(i)->reason);
    }
    return 0;
}
