/* The built-in loop, with a callback that stops it once the loss is low enough.
 *
 *     trainer --model_name_or_path distilbert/distilgpt2 --train_file recipes.txt --output_dir out
 */
#include <stdio.h>
#include <stdlib.h>
#include <yoke/yoke.h>

static void check(int status)
{
    if (status != YOKE_OK) {
        fprintf(stderr, "error: %s\n", yoke_error_last());
        exit(1);
    }
}

static int stop_when_good(yoke_trainer *trainer, yoke_event event, void *user)
{
    const yoke_trainer_state *state = yoke_trainer_get_state(trainer);
    const double *goal = user;
    if (event == YOKE_ON_STEP_END) {
        printf("step %lld loss %f\n", (long long)state->step, state->loss);
        yoke_trainer_get_control(trainer)->should_training_stop = state->loss < *goal;
    }
    return YOKE_OK;
}

int main(int argc, char **argv)
{
    yoke_options *options;
    yoke_config *config;
    yoke_tokenizer *tokenizer;
    yoke_dataset *rows;
    yoke_model *model;
    yoke_trainer *trainer;
    double goal = 2;

    check(yoke_options_new(&options));
    check(yoke_options_parse(options, "train", argc - 1, (const char *const *)argv + 1));
    const char *name = yoke_options_get(options, "model_name_or_path");
    check(name ? YOKE_OK : yoke_fail(YOKE_EINVALID, "give --model_name_or_path"));
    check(yoke_config_load(&config, name, options));
    check(yoke_tokenizer_load(&tokenizer, name, options));
    check(yoke_datasets_load(&rows, NULL, tokenizer, config, options));
    check(yoke_config_fit_dataset(config, rows));
    check(yoke_model_load(&model, name, config, options));

    check(yoke_trainer_new(&trainer, model, options));
    yoke_trainer_set_tokenizer(trainer, tokenizer);
    check(yoke_trainer_add_callback(trainer, stop_when_good, &goal, NULL));
    check(yoke_trainer_train(trainer, rows, NULL));
    check(yoke_trainer_save_model(trainer, yoke_options_get(options, "output_dir")));

    yoke_trainer_free(trainer);
    yoke_model_free(model);
    yoke_dataset_free(rows);
    yoke_tokenizer_free(tokenizer);
    yoke_config_free(config);
    yoke_options_free(options);
    return 0;
}
