/* A loop of your own on two ranks. Each has one row, and a step takes the mean over both.
 *
 *     two_ranks distilbert/distilgpt2 out
 */
#include <stdio.h>
#include <stdlib.h>
#include <yoke/yoke.h>

typedef struct {
    const char *model, *folder;
    yoke_options *options;
} job;

static void check(int status)
{
    if (status != YOKE_OK) {
        fprintf(stderr, "error: %s\n", yoke_error_last());
        exit(1);
    }
}

static int train(void *user)
{
    static const int32_t ids[2][6] = {{10, 11, 12, 13, 14, 15}, {20, 22, 24, 26, 28, 30}};
    const job *j = user;
    yoke_model *model;
    yoke_trainer *trainer;
    yoke_dataset *rows;
    check(yoke_model_load(&model, j->model, NULL, j->options));
    check(yoke_trainer_new(&trainer, model, j->options));
    check(yoke_dataset_new(&rows));
    check(yoke_dataset_add(rows, ids[yoke_model_replica(model)], 6, NULL, 0));

    for (int step = 1; step <= 10; step++) {
        check(yoke_trainer_forward(trainer, rows, NULL, 1, NULL));
        check(yoke_trainer_backward(trainer));
        check(yoke_trainer_step(trainer, 1e-3));
        if (yoke_rank() == 0)
            printf("step %d loss %f\n", step, yoke_trainer_get_state(trainer)->loss);
    }
    check(yoke_model_save(model, j->folder, NULL));

    yoke_dataset_free(rows);
    yoke_trainer_free(trainer);
    yoke_model_free(model);
    return YOKE_OK;
}

int main(int argc, char **argv)
{
    check(argc == 3 ? YOKE_OK : yoke_fail(YOKE_EINVALID, "give a model and an output folder"));
    job j = {argv[1], argv[2], NULL};
    check(yoke_options_new(&j.options));
    check(yoke_options_set(j.options, "num_processes", "2"));
    check(yoke_options_set(j.options, "use_cpu", yoke_gpu_count() < 2 ? "true" : "false"));
    check(yoke_launch(j.options, train, NULL, &j));
    yoke_options_free(j.options);
    return 0;
}
