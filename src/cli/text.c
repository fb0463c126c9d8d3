/* The commands that only print: generate and tokenize. */
#include "cli.h"

static int load_to_generate(job *j)
{
    TRY(load_config(j));
    return load_tokenizer(j, true);
}

static int generate(job *j)
{
    char *answer;
    size_t size;
    TRY(load_model(j));
    TRY(yoke_generate_text(j->model, j->tokenizer, yoke_options_get(j->options, "prompt"),
                           j->options, &answer, &size));
    if (yoke_rank() == 0) {
        fwrite(answer, 1, size, stdout);
        putchar('\n');
    }
    yoke_free(answer);
    return YOKE_OK;
}

int run_generate(job *j)
{
    if (!yoke_options_get(j->options, "prompt"))
        return refuse("--prompt is missing; give the text to continue or answer");
    TRY(forgo_training(j));
    /* More devices make room for a larger model, but answer one prompt no faster. */
    if (yoke_options_get(j->options, "num_processes") ||
        yoke_options_get(j->options, "device_map") || yoke_options_get(j->options, "zero_stage"))
        return run_on_ranks(j, load_to_generate, generate);
    TRY(settle_options(j));
    TRY(load_to_generate(j));
    return generate(j);
}

int run_tokenize(job *j)
{
    TRY(settle_options(j));
    /* A config only sets the rows' limits, so a tokenizer is enough without one that yoke takes. */
    int status = load_config(j);
    bool can_go_on = status == YOKE_ENOTFOUND || status == YOKE_EUNSUPPORTED ||
                     !yoke_options_get(j->options, "model_name_or_path");
    if (status && (!can_go_on || yoke_options_get(j->options, "config_name")))
        return status;
    TRY(load_tokenizer(j, !j->config));
    if (j->config)
        TRY(grow_vocabulary(j));
    TRY(yoke_datasets_load(&j->train, NULL, j->tokenizer, j->config, j->options));
    for (size_t row = 0; row < yoke_dataset_size(j->train); row++) {
        yoke_example example;
        TRY(yoke_dataset_example(j->train, row, &example));
        printf("%s", yoke_dataset_row_continues(j->train, row) ? ", " : "[");
        for (size_t i = 0; i < example.count; i++)
            printf("%s%d", i ? ", " : "", example.input_ids[i]);
        if (!yoke_dataset_row_continues(j->train, row + 1))
            puts("]");
    }
    return YOKE_OK;
}
