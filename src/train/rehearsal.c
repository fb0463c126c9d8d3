/* yoke_plan(): the loop's own preparation, on a device that only counts what it is asked for. */
#include "base/file.h"
#include "train/run.h"

static int64_t tokens_of(const yk_run *r, size_t index)
{
    const yoke_config *config = r->trainer->model->config;
    yk_row row = yk_dataset_at(r->train, index);
    return row.length +
           (config->head == YK_TARGET_TOKENS ? yk_row_load(config, row, false).decoder_tokens : 0);
}

static int64_t tokens_in_steps(yk_run *r, int64_t first, int64_t end)
{
    int64_t tokens = 0;
    for (int64_t step = first; step < end; step++) {
        size_t count;
        const size_t *rows = yk_order_step(&r->order, step, &count);
        for (size_t i = 0; i < count; i++)
            tokens += tokens_of(r, rows[i]);
    }
    return tokens;
}

/* Every whole epoch counts as the first, from which it differs only by the rows that it drops. */
static double tokens_in_run(yk_run *r)
{
    const yk_schedule *s = &r->trainer->schedule;
    int64_t epochs = s->max_steps / s->steps_per_epoch;
    double whole = epochs ? (double)epochs * (double)tokens_in_steps(r, 0, s->steps_per_epoch) : 0;
    return whole + (double)tokens_in_steps(r, epochs * s->steps_per_epoch, s->max_steps);
}

static int write_order(yk_run *r, yk_atomic_file *file)
{
    for (int64_t step = 0; step < r->trainer->schedule.max_steps; step++) {
        size_t count;
        const size_t *rows = yk_order_step(&r->order, step, &count);
        for (size_t i = 0; i < count; i++)
            if (fprintf(file->stream, "{\"step\": %lld, \"rank\": 0, \"row\": %zu}\n",
                        (long long)step + 1, rows[i]) < 0)
                return yk_fail_errno("cannot write %s", file->path);
    }
    return YOKE_OK;
}

static json_t *describe(yk_run *r)
{
    const yoke_trainer *trainer = r->trainer;
    const yoke_model *model = trainer->model;
    const yoke_trainer_state *state = &trainer->state;
    int64_t weights = model->params.trained_size * (int64_t)sizeof(float);
    int64_t moments = trainer->optimizer.state_size * (int64_t)sizeof(float);
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {
        {"rows", state->train_rows},
        {"cut_rows", state->cut_rows},
        {"skipped_rows", state->unlabelled_rows},
        {"validation_rows", r->validation ? (int64_t)r->validation->rows.count : 0},
        {"rows_per_step", state->rows_per_step},
        {"steps", state->max_steps},
        {"tokens", (int64_t)YK_MIN(tokens_in_run(r), 0x1p62)},
        {"pass_tokens", state->pass_tokens},
        {"peak_bytes", (int64_t)state->peak_memory},
        {"weight_bytes", (int64_t)yk_params_bytes(&model->params)},
        {"gradient_bytes", weights},
        {"optimizer_bytes", moments},
        {"activation_bytes", (int64_t)trainer->runner.size},
        {"checkpoint_copy_bytes", (int64_t)r->copy_size},
        {"checkpoint_bytes", weights + (trainer->options->save_only_model ? 0 : moments)},
    };
    json_auto_t *plan = json_pack(
        "{s[s] ss ss sb}", "devices", yk_device_describe(model->device).text, "precision",
        yk_dtype_name(model->params.dtype), "task", state->task, "recomputes", state->recomputes);
    for (size_t i = 0; i < YK_COUNT(counts); i++)
        if (yk_json_put(plan, counts[i].key, json_integer(counts[i].value)))
            return NULL;
    return json_incref(plan);
}

static int rehearse(yk_run *r, char **json)
{
    const char *path = r->trainer->options->dump_order;
    YK_TRY(yk_run_survey(r));
    YK_TRY(yk_run_plan(r));
    if (path) {
        yk_atomic_file file;
        YK_TRY(yk_atomic_open(&file, path));
        YK_TRY(yk_atomic_finish(&file, write_order(r, &file)));
    }
    json_auto_t *plan = describe(r);
    *json = json_dumps(plan, JSON_INDENT(2));
    return *json ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yoke_plan(const char *name_or_path, const yoke_config *config, const yoke_tokenizer *tokenizer,
              const yoke_options *options, const yoke_dataset *train,
              const yoke_dataset *validation, char **json)
{
    yoke_model *model;
    yk_run r = {.train = train, .validation = validation};
    *json = NULL;
    YK_TRY(yk_model_open(&model, name_or_path, config, options, true));
    int status = yoke_trainer_new(&r.trainer, model, options);
    if (!status) {
        yoke_trainer_set_tokenizer(r.trainer, tokenizer);
        status = rehearse(&r, json);
    }
    yk_run_release(&r);
    yoke_trainer_free(r.trainer);
    yoke_model_free(model);
    return status;
}
