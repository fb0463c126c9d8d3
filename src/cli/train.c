/* yoke train and yoke eval. */
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

static volatile sig_atomic_t caught_signal;

static void catch_signal(int number)
{
    static const char notice[] = "\nstopping after this step; a second signal stops at once\n";
    caught_signal = number;
    if (write(STDERR_FILENO, notice, sizeof notice - 1) < 0)
        return;
}

static void handle_signals(void (*handler)(int))
{
    static const int numbers[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART};
        sigaction(numbers[i], &action, NULL);
    }
}

static int stop_if_signalled(yoke_trainer *trainer, yoke_event event, void *user)
{
    (void)event, (void)user;
    if (caught_signal)
        yoke_trainer_stop(trainer);
    return YOKE_OK;
}

/* The tokenizer is saved as the task uses it, and for words that may differ. */
static int settle_task(job *j, const yoke_dataset *data)
{
    const char *task = yoke_dataset_task(data);
    TRY(yoke_config_fit_dataset(j->config, data));
    if (!j->tokenizer || strcmp(task, "token-classification") != 0 ||
        !strcmp(task, yoke_options_get(j->options, "task")))
        return YOKE_OK;
    TRY(yoke_options_set(j->options, "task", task));
    yoke_tokenizer_free(j->tokenizer);
    j->tokenizer = NULL;
    return load_tokenizer(j, true);
}

/* The data comes before the weights, so that a mistake in it costs no long download. */
static int set_up(job *j, bool trains)
{
    TRY(load_config(j));
    TRY(load_tokenizer(j, false));
    if (trains)
        TRY(grow_vocabulary(j));
    TRY(yoke_datasets_load(trains ? &j->train : NULL, &j->validation, j->tokenizer, j->config,
                           j->options));
    TRY(settle_task(j, trains ? j->train : j->validation));
    if (trains)
        TRY(load_test_rows(j, false));
    TRY(yoke_output_dir_prepare(j->options, trains));
    TRY(load_model(j));
    TRY(yoke_trainer_new(&j->trainer, j->model, j->options));
    yoke_trainer_set_tokenizer(j->trainer, j->tokenizer);
    return yoke_trainer_show_progress(j->trainer);
}

static int save(const job *j, const char *folder)
{
    TRY(yoke_model_save(j->model, folder, j->options));
    if (j->tokenizer)
        TRY(yoke_tokenizer_save(j->tokenizer, folder));
    TRY(yoke_trainer_save_results(j->trainer, folder));
    fprintf(stderr, "saved      %s\n", folder);
    return YOKE_OK;
}

/* An interrupted run gets a folder of its own, so that it never replaces a finished model. */
static int save_trained(const job *j)
{
    char folder[PATH_MAX];
    const yoke_trainer_state *state = yoke_trainer_get_state(j->trainer);
    const char *output_dir = yoke_options_get(j->options, "output_dir");
    if (state->step == state->max_steps)
        return save(j, output_dir);
    snprintf(folder, sizeof folder, "%s/interrupted-%lld", output_dir, (long long)state->step);
    return state->step > 0 ? save(j, folder) : YOKE_OK;
}

static int print_results(const job *j)
{
    char *json;
    TRY(yoke_trainer_get_results(j->trainer, &json));
    puts(json);
    yoke_free(json);
    return YOKE_OK;
}

static int evaluate(const job *j)
{
    TRY(yoke_trainer_evaluate(j->trainer, j->validation, NULL));
    return yoke_trainer_save_results(j->trainer, yoke_options_get(j->options, "output_dir"));
}

int run_train(job *j)
{
    TRY(set_up(j, true));
    TRY(yoke_trainer_add_callback(j->trainer, stop_if_signalled, NULL, NULL));

    handle_signals(catch_signal);
    int status = yoke_trainer_train(j->trainer, j->train, j->validation);
    if (!status)
        status = save_trained(j);
    handle_signals(SIG_DFL);
    j->signal = caught_signal;
    if (status || j->signal)
        return status;

    const yoke_trainer_state *state = yoke_trainer_get_state(j->trainer);
    if (j->validation && state->eval_step != state->step)
        TRY(evaluate(j));
    TRY(print_results(j));
    if (!j->test)
        return YOKE_OK;
    yoke_trainer_free(j->trainer); /* its memory is of more use to the predictions */
    j->trainer = NULL;
    return save_predictions(j);
}

int run_eval(job *j)
{
    TRY(set_up(j, false));
    TRY(evaluate(j));
    return print_results(j);
}
