/* yoke(1), in roff. */
#include <string.h>

#include "cli.h"

static void print_line(const char *text)
{
    printf("\\&");
    for (; *text; text++)
        printf("%s", *text == '-' ? "\\-" : *text == '\\' ? "\\e" : (char[]){*text, '\0'});
    putchar('\n');
}

static void print_options(void)
{
    const char *group = "";
    const yoke_option_info *option;
    puts(".SH OPTIONS\n.B yoke COMMAND \\-\\-help\nlists those that a command takes.");
    for (size_t i = 0; (option = yoke_option_at(NULL, i)); i++) {
        if (strcmp(group, option->group) != 0)
            printf(".SS %s\n", group = option->group);
        printf(".TP\n\\fB\\-\\-%s\\fR \\fI", option->name);
        for (const char *c = option->type; *c; c++)
            printf("%s", *c == '|' ? " | " : (char[]){*c, '\0'});
        puts("\\fR");
        print_line(option->help);
        if (option->default_value) {
            puts("Default:");
            print_line(option->default_value);
        }
    }
}

void print_man_page(const command *commands)
{
    printf(".TH YOKE 1 \"\" \"yoke %s\"\n.ad l\n.nh\n", yoke_version());
    puts(".SH NAME\nyoke \\- fine-tune a Hugging Face model on your text\n"
         ".SH SYNOPSIS\n.B yoke\n.I COMMAND\n[\\-\\-option value ...] [options.json]\n"
         ".SH DESCRIPTION\nyoke takes the options of Trainer, uses every GPU with no launcher, and "
         "writes a model that transformers loads.\nResults go to standard output, and messages to "
         "standard error.\n.SH COMMANDS");
    for (const command *c = commands; c->name; c++) {
        printf(".TP\n.B %s\n", c->name);
        print_line(c->summary);
        puts(".br");
        print_line(c->example);
    }
    print_options();
    puts(".SH EXIT STATUS\n0 when done, 1 after a failure, 2 for wrong usage or input, and 128 + N "
         "after signal N.\n.SH SEE ALSO\nThe manual in share/doc/yoke, under the same prefix.");
}
