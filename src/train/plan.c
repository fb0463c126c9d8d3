/* How large a pass may be, and which rows go into each. Neither changes a step's result. */
#include "base/counter_random.h"
#include "base/log.h"
#include "base/meter.h"
#include "train/trainer.h"

static bool draws_masks(const yoke_trainer *trainer, yk_row row)
{
    return trainer->model->config->head == YK_MASKED_TOKENS && !row.labels;
}

yk_row yk_trainer_row(const yoke_trainer *trainer, const yoke_dataset *data, size_t index,
                      uint64_t key)
{
    yk_row row = yk_dataset_at(data, index);
    if (!draws_masks(trainer, row))
        return row;
    return yk_mask_row(&data->masking, row, trainer->options->mlm_probability, key,
                       trainer->masked);
}

/* Evaluation's masks follow from the row's number alone, so that any two runs can be compared. */
static yk_row fixed_row(const yoke_trainer *trainer, const yoke_dataset *data, size_t index)
{
    return yk_trainer_row(trainer, data, index, yk_random_fold(YK_RANDOM_MASKS, index));
}

int yk_check_dataset_row(const yoke_trainer *trainer, const yoke_dataset *data, size_t index)
{
    const yoke_config *config = trainer->model->config;
    yk_row row = yk_dataset_at(data, index);
    if (draws_masks(trainer, row) && !data->masking.is_special)
        return yk_fail(YOKE_EINVALID,
                       "it has no labels, and there is no tokenizer to draw masks with; "
                       "give \"labels\", or --tokenizer_name");
    if (draws_masks(trainer, row) && data->masking.vocab_size > config->shape.vocab_size)
        return yk_fail(YOKE_EINVALID,
                       "the tokenizer has %d tokens, and the model only %d; use the model's own",
                       data->masking.vocab_size, config->shape.vocab_size);
    return yk_check_row(row, config, config->head);
}

int yk_survey_rows(const yoke_trainer *trainer, const yoke_dataset *data, const char *name,
                   bool trains, yk_workload *workload)
{
    *workload = (yk_workload){0};
    for (size_t i = 0; i < data->rows.count; i++) {
        int status = yk_check_dataset_row(trainer, data, i);
        if (status)
            return yk_fail(status, "%s, row %zu: %s", name, i, yoke_error_last());
        yk_row row = yk_dataset_at(data, i);
        /* Over the epochs, any token but a special one may get a mask. */
        if (draws_masks(trainer, row))
            row = trains ? yk_mask_row(&data->masking, row, 1, 0, trainer->masked)
                         : fixed_row(trainer, data, i);
        yk_load load = yk_row_load(trainer->model->config, row, false);
        yk_load_add(&workload->load, load);
        workload->unlabelled_rows += load.targets == 0;
        workload->cut_rows += row.was_cut;
    }
    return YOKE_OK;
}

int yk_survey_dataset(const yoke_trainer *trainer, const yoke_dataset *data, bool trains,
                      yk_workload *workload)
{
    const char *name = trains ? "the training data" : "the validation data";
    yk_head head = trainer->model->config->head;
    if (data->task && yk_head_of_task(data->task) != head)
        return yk_fail(YOKE_EINVALID,
                       "%s was read for %s, and the model is for %s; call "
                       "yoke_config_fit_dataset() before loading it",
                       name, data->task, yk_task_of_head(head));
    if (data->label_names && !json_equal(data->label_names, trainer->model->config->labels))
        return yk_fail(
            YOKE_EINVALID,
            "%s has other labels than the model; call yoke_config_fit_dataset() before loading it",
            name);
    YK_TRY(yk_survey_rows(trainer, data, name, trains, workload));
    if (workload->load.targets == 0)
        return yk_fail(
            YOKE_EINVALID, "%s has nothing to predict; %s", name,
            data->missing ? data->missing
            : head == YK_NEXT_TOKENS
                ? "a row needs two tokens or more, and a label other than -100 after the first"
            : head == YK_MASKED_TOKENS ? "give it more text, or labels other than -100"
                                       : "a row needs a token, and a label other than -100");
    /* In evaluation, a short row may just have drawn no mask. */
    if (workload->unlabelled_rows && (trains || head != YK_MASKED_TOKENS))
        yk_log_warning("%s has rows with nothing to predict, which change nothing: %s of %s", name,
                       yk_show_count(workload->unlabelled_rows).text,
                       yk_show_count((int64_t)data->rows.count).text);
    return YOKE_OK;
}

static int open_runner(yoke_trainer *trainer, yk_purpose purpose, yk_load work)
{
    const yk_params *params = &trainer->model->params;
    yk_runner_close(&trainer->runner);
    if (purpose == YK_TRAINING && !trainer->optimizer.grads)
        YK_TRY(yk_optimizer_allocate(&trainer->optimizer, params));
    YK_TRY(yk_runner_open_for(&trainer->runner, trainer->model, purpose, work,
                              yk_wanted_pass_tokens(trainer->model, trainer->options), INT64_MAX));
    trainer->planned = work;
    trainer->state.pass_tokens = trainer->runner.pass_tokens;
    trainer->state.device_memory = trainer->runner.size + yk_params_bytes(params) +
                                   (trainer->optimizer.grads ? yk_optimizer_size(params) : 0);
    return YOKE_OK;
}

int yk_plan(yoke_trainer *trainer, yk_purpose purpose, yk_load work)
{
    const yk_runner *runner = &trainer->runner;
    const yk_load planned = trainer->planned;
    /* Evaluation makes do with the passes that training has, so as not to take more memory. */
    if (runner->purpose == YK_TRAINING && purpose == YK_SCORING) {
        purpose = YK_TRAINING;
        work.tokens = work.decoder_tokens = 0;
    }
    if (runner->memory && runner->purpose == purpose) {
        int64_t wanted = yk_wanted_pass_tokens(trainer->model, trainer->options);
        if (YK_MIN(work.tokens, wanted) <= planned.tokens && work.longest <= planned.longest &&
            work.decoder_longest <= planned.decoder_longest)
            return YOKE_OK;
        work.tokens = YK_MAX(work.tokens, planned.tokens);
        work.decoder_tokens = YK_MAX(work.decoder_tokens, planned.decoder_tokens);
        work.longest = YK_MAX(work.longest, planned.longest);
        work.decoder_longest = YK_MAX(work.decoder_longest, planned.decoder_longest);
    }
    int status = open_runner(trainer, purpose, work);
    if (status)
        trainer->step.has_pending = false; /* its backward would have no memory to run in */
    return status;
}

bool yk_pack_pass(yoke_trainer *trainer, const yoke_dataset *data, size_t *row, int64_t most_rows,
                  int64_t first_place)
{
    yk_load packed = {0};
    for (; *row < data->rows.count; ++*row) {
        yk_row next = fixed_row(trainer, data, *row);
        yk_load load = yk_row_load(trainer->model->config, next, false);
        if (!yk_runner_admits(&trainer->runner, &packed, load, most_rows))
            break;
        if (load.targets)
            yk_pack_row(&trainer->runner.packer, next, (int32_t)(first_place + (int64_t)*row),
                        false);
    }
    return packed.targets > 0;
}
