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
    "A path may start with `~`. Some options have [other names](#other-names). `plan` takes all "
    "that\n"
    "`train` does.\n\n"
    "Every option of `TrainingArguments`, the example scripts and TRL's `sft.py` is of one "
    "kind:\n\n"
    "- One that changes the result is honoured, as below, or [refused](#refused).\n"
    "- One that only tunes PyTorch's speed, memory or logging is [needless](#needless-here).\n"
    "- `deepspeed` and `fsdp` [become other options](commands.md#deepspeed-and-fsdp-configs).\n";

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

static void print_aliases(void)
{
    const yk_alias *alias;
    printf("\n## Other names\n\n| Name | Means |\n|---|---|\n");
    for (size_t i = 0; (alias = yk_alias_at(i)); i++)
        printf("| `%s` | `--%s%s%s` |\n", alias->other_name, alias->name, alias->choice ? " " : "",
               alias->choice ? alias->choice : "");
}

/* The tables list options with the same reason together, and those share a row. */
static void start_entry(const char *reason, const char **last_reason)
{
    if (!*last_reason || strcmp(reason, *last_reason) != 0)
        printf("%s| %s |", *last_reason ? " |\n" : "", reason);
    *last_reason = reason;
}

static void print_needless(void)
{
    const yk_needless *needless;
    const char *reason = NULL;
    printf("\n## Needless here\n\nThese change no result, and are accepted at any valid value. One "
           "line names those that you changed:\n\n```text\nnot needed torch_compile, tf32\n```\n\n"
           "| Why | Options |\n|---|---|\n");
    for (size_t i = 0; (needless = yk_needless_at(i)); i++) {
        start_entry(needless->option.info.help, &reason);
        printf(" `%s`", needless->option.info.name);
    }
    printf(" |\n");
}

static void print_refusals(void)
{
    const yk_refusal *refusal;
    const char *reason = NULL;
    printf("\n## Refused\n\nThese are errors, except at a value in brackets, which says what yoke "
           "does anyway.\n\n| Why | Options |\n|---|---|\n");
    for (size_t i = 0; (refusal = yk_refusal_at(i)); i++) {
        start_entry(refusal->reason, &reason);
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
    print_aliases();
    print_needless();
    print_refusals();
    return 0;
}
