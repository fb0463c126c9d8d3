/* yoke preview. */
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

enum { ROWS_ON_A_TERMINAL = 10 };

static int print_json(const job *j)
{
    for (size_t row = 0; row < yoke_dataset_size(j->train) && !ferror(stdout); row++) {
        char *json;
        TRY(yoke_dataset_describe_row(j->train, row, j->tokenizer, &json));
        puts(json);
        yoke_free(json);
    }
    return YOKE_OK;
}

static int print_marked(const job *j)
{
    const char *no_colour = getenv("NO_COLOR");
    bool has_colour = !no_colour || !*no_colour;
    const char *open = has_colour ? "\033[32;4m" : "[[", *close = has_colour ? "\033[0m" : "]]";
    size_t all = yoke_dataset_size(j->train), shown = all;
    if (!yoke_options_get(j->options, "max_train_samples") && all > ROWS_ON_A_TERMINAL)
        shown = ROWS_ON_A_TERMINAL;
    for (size_t row = 0; row < shown; row++) {
        char *text;
        yoke_example example;
        TRY(yoke_dataset_example(j->train, row, &example));
        TRY(yoke_dataset_show_row(j->train, row, j->tokenizer, open, close, &text));
        printf("\nRow %zu, of %zu tokens:\n%s\n", row + 1, example.count, text);
        yoke_free(text);
    }
    printf("\n%sThis%s gets a loss.", open, close);
    if (shown < all)
        printf(" These are %zu of %zu rows; --max_train_samples shows more.", shown, all);
    putchar('\n');
    return YOKE_OK;
}

int run_preview(job *j)
{
    TRY(yoke_options_resolve(j->options, 0));
    TRY(yoke_options_log_needless(j->options));
    TRY(load_to_train(j));
    return isatty(STDOUT_FILENO) && j->tokenizer ? print_marked(j) : print_json(j);
}
