/* The older calls that the Python package still makes. */
#include "train/trainer.h"

int yoke_trainer_run_forward(yoke_trainer *trainer, const yoke_dataset *data, yoke_forward *forward)
{
    const yk_rank *rank = trainer->model->rank;
    YK_AUTO_FREE int64_t *places = yk_alloc(data->rows.count, sizeof *places);
    double loss, labels;
    if (!places)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < data->rows.count; i++)
        places[i] = forward->first_place + (int64_t)i;
    trainer->given.forward = (yoke_forward_settings){
        .output = forward->logits || forward->all_tokens ? YOKE_LOGITS : YOKE_NO_OUTPUT,
        .values = forward->logits,
        .all_tokens = forward->all_tokens,
        .without_dropout = !forward->dropout,
        .without_backward = !forward->for_backward,
        .is_local = true,
        .places = places,
        .label_weight = &labels};
    if (yoke_config_label_count(trainer->model->config))
        trainer->given.forward.output = YOKE_LOGITS;
    YK_TRY(yoke_trainer_forward(trainer, data, NULL, data->rows.count, &loss));
    forward->targets = rank->index % rank->threads ? 0 : (int64_t)labels;
    forward->loss = forward->targets ? loss * labels : 0;
    return YOKE_OK;
}

int yoke_trainer_run_backward(yoke_trainer *trainer, const yoke_backward *backward)
{
    trainer->given.backward = (yoke_backward_settings){
        .reduction = YOKE_SUM, .weight = backward->weight, .grads = backward->logit_grads};
    YK_TRY(yoke_trainer_backward(trainer));
    trainer->twin_loss += backward->loss;
    return yoke_trainer_set_loss(trainer, trainer->twin_loss);
}

int yoke_trainer_train_fed(yoke_trainer *trainer, const yoke_feed *feed,
                           const yoke_dataset *validation)
{
    yoke_trainer_set_feed(trainer, feed);
    return yoke_trainer_train(trainer, NULL, validation);
}

int yoke_trainer_score(yoke_trainer *trainer, const yoke_dataset *data)
{
    trainer->given.evaluation.is_unlogged = true;
    return yoke_trainer_evaluate(trainer, data, NULL);
}

int yoke_trainer_get_log(const yoke_trainer *trainer, char **json)
{
    json_auto_t *state = yk_history_as_trainer_state(trainer->history, &trainer->run.schedule);
    return yk_json_print(json_object_get(state, "log_history"), json);
}
