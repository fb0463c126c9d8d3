#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_WRONG_USAGE, EXIT_SIGNAL = 128 };

/* The Python package's `yoke` runs scripts itself, and passes only the other commands on. */
static int run_script(job *j)
{
    (void)j;
    return refuse("yoke run comes with the Python package; install that, and use its `yoke run` or "
                  "`python -m yoke run`");
}

static const command commands[] = {
    {"train", "train a model, evaluate it if there is validation data, and save it",
     "yoke train --model_name_or_path distilbert/distilgpt2 --train_file recipes.txt "
     "--output_dir out",
     run_train},
    {"eval", "score a model on a file",
     "yoke eval --model_name_or_path out --validation_file more.txt --output_dir out", run_eval},
    {"predict", "print a JSON line for each row of a file",
     "yoke predict --model_name_or_path out --test_file new.jsonl", run_predict},
    {"generate", "continue or answer a prompt",
     "yoke generate --model_name_or_path out --prompt \"Preheat the oven\"", run_generate},
    {"plan", "take train's options, and show its devices, memory, steps and tokens",
     "yoke plan --model_name_or_path distilbert/distilgpt2 --train_file recipes.txt", run_plan},
    {"preview", "take train's options, and show the rows with the tokens that get a loss",
     "yoke preview --model_name_or_path distilbert/distilgpt2 --train_file questions.jsonl",
     run_preview},
    {"report", "draw the curves of one run or several as an HTML page",
     "yoke report out other-out > report.html", run_report},
    {"run", "run a Python script with yoke's Trainer and Accelerator",
     "yoke run train.py --learning_rate 1e-4", run_script},
    {"merge", "make a plain model of a LoRA adapter and its base",
     "yoke merge --model_name_or_path adapter --output_dir merged", run_merge},
    {"tokenize", "print the token ids of each row of a file",
     "yoke tokenize --model_name_or_path gpt2 --train_file recipes.txt", run_tokenize},
    {"env", "show the devices, and why any cannot be used; --check tests them", "yoke env --check",
     run_env},
    {0},
};

static bool asks_for_help(const char *argument)
{
    return !strcmp(argument, "--help") || !strcmp(argument, "-h");
}

static int run(const command *chosen, int argc, const char *const *argv)
{
    for (int i = 0; i < argc; i++) {
        if (asks_for_help(argv[i])) {
            print_command_help(chosen);
            return EXIT_DONE;
        }
    }
    job j = {.arguments = argv, .argument_count = argc};
    int status = yoke_options_new(&j.options);
    if (!status && chosen->run != run_report && chosen->run != run_env && chosen->run != run_script)
        status = yoke_options_parse(j.options, chosen->name, argc, argv);
    if (!status)
        status = chosen->run(&j);

    /* Copied, so that it can be printed after the progress bar has gone. */
    char message[2048];
    snprintf(message, sizeof message, "%s", yoke_error_last());
    release_job(&j);
    if (!status)
        return j.signal ? EXIT_SIGNAL + j.signal : EXIT_DONE;
    yoke_log(YOKE_LOG_ERROR, "%s", message);
    return status == YOKE_EINVALID || status == YOKE_ENOTFOUND || status == YOKE_EUNSUPPORTED
               ? EXIT_WRONG_USAGE
               : EXIT_FAILED;
}

static int dispatch(int argc, const char *const *argv)
{
    if (argc < 2) {
        print_overview(stderr, commands);
        return EXIT_WRONG_USAGE;
    }
    if (asks_for_help(argv[1]) || !strcmp(argv[1], "help")) {
        print_overview(stdout, commands);
        return EXIT_DONE;
    }
    if (!strcmp(argv[1], "--man-page")) {
        print_man_page(commands);
        return EXIT_DONE;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("yoke %s\n", yoke_version());
        return EXIT_DONE;
    }
    for (const command *c = commands; c->name; c++)
        if (!strcmp(argv[1], c->name))
            return run(c, argc - 2, argv + 2);
    char names[256] = "";
    for (const command *c = commands; c->name; c++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                 c->name);
    yoke_log(YOKE_LOG_ERROR, "'%s' is not a command; this release has %s", argv[1], names);
    return EXIT_WRONG_USAGE;
}

/* The first file to be opened would take a closed stream's number, and then get its text. */
static void plug_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

int main(int argc, char **argv)
{
    plug_closed_streams();
    signal(SIGXFSZ, SIG_IGN); /* so that a file-size limit is an error, as a full disk is */
    int status = dispatch(argc, (const char *const *)argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_DONE) {
        fprintf(stderr, "error: cannot write the results: %s\n", strerror(errno));
        return EXIT_FAILED;
    }
    return status;
}
