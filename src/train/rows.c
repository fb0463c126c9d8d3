/* Checks rows, finds what they ask of a pass, and packs them into one. */
#include "base/counter_random.h"
#include "base/log.h"
#include "base/meter.h"
#include "train/classes.h"

enum { ROWS_BETWEEN_RESTS = 1 << 14 };

static bool draws_masks(const yoke_trainer *trainer, yk_row row)
{
    return trainer->model->config->head == YK_MASKED_TOKENS && !row.labels && !row.wants_all;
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

yk_batch_size yk_training_size(const yoke_trainer *trainer, const yoke_dataset *data, size_t index)
{
    yk_row row = yk_dataset_at(data, index);
    /* Over the epochs, any token but a special one may get a mask. */
    if (draws_masks(trainer, row))
        row = yk_mask_row(&data->masking, row, 1, 0, trainer->masked);
    return yk_row_size(trainer->model->config, row, false);
}

/* So that a large corpus need not be read before step 1. Each step checks its own rows anyway. */
static bool was_checked(const yoke_config *config, const yoke_dataset *data, yk_row row)
{
    return config->head == YK_NEXT_TOKENS && !row.labels && !row.types && data->checked_below &&
           data->checked_below <= config->shape.vocab_size &&
           row.length <= config->shape.max_length;
}

int yk_survey_rows(const yoke_trainer *trainer, const yoke_dataset *data, const char *name,
                   bool trains, yk_workload *workload)
{
    *workload = (yk_workload){0};
    for (size_t i = 0; i < data->rows.count; i++) {
        const yoke_config *config = trainer->model->config;
        yk_row row = yk_dataset_at(data, i);
        int status = trains && was_checked(config, data, row)
                         ? YOKE_OK
                         : yk_check_dataset_row(trainer, data, i);
        if (status)
            return yk_fail(status, "%s, row %zu: %s", name, i, yoke_error_last());
        yk_batch_size load = trains ? yk_training_size(trainer, data, i)
                                    : yk_row_size(config, fixed_row(trainer, data, i), false);
        yk_batch_size_add(&workload->load, load);
        workload->label_weight += yk_weight_of_labels(trainer, row, load.targets);
        workload->usual_targets +=
            (double)load.targets *
            (draws_masks(trainer, row) ? trainer->options->mlm_probability : 1);
        if (i % ROWS_BETWEEN_RESTS == ROWS_BETWEEN_RESTS - 1)
            yk_dataset_rest(data);
        workload->unlabelled_rows += load.targets == 0;
        workload->cut_rows += row.was_cut;
    }
    return YOKE_OK;
}

int yk_survey_dataset(yoke_trainer *trainer, const yoke_dataset *data, bool trains,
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
    YK_TRY(yk_settle_classes(trainer, data, trains));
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

bool yk_pack_micro_batch(yoke_trainer *trainer, const yoke_dataset *data, yk_range *rows,
                         int64_t most_rows, const int32_t *places)
{
    yk_batch_size packed = {0};
    trainer->executor.packer.class_weights = trainer->class_weights;
    for (; rows->count; rows->first++, rows->count--) {
        yk_row next = fixed_row(trainer, data, (size_t)rows->first);
        yk_batch_size load = yk_row_size(trainer->model->config, next, false);
        if (!yk_executor_admits(&trainer->executor, &packed, load, most_rows))
            break;
        if (load.targets)
            yk_pack_row(&trainer->executor.packer, next,
                        places ? places[rows->first] : (int32_t)rows->first, false);
    }
    return packed.targets > 0;
}
