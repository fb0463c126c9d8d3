"""Refuses a subclass of Trainer that overrides what the engine does by itself."""

from yoke._errors import UnsupportedError

# The members that Trainer has in `transformers` or TRL and lacks here, by what takes their place.
_REPLACED = {
    "put the loss in compute_loss, and other work in a callback": """
        training_step _run_epoch _inner_training_loop _prepare_input _prepare_inputs _wrap_model
        _prepare_for_training _finalize_training _init_training_state _maybe_log_save_evaluate
        _clip_grad_norm _get_grad_norm _get_num_items_in_batch get_batch_samples call_model_init
        autocast_smart_context_manager compute_loss_context_manager floating_point_ops store_flos
        set_initial_training_values _track_num_input_tokens _update_auto_batch_size _validate_args
        _determine_best_metric get_total_train_batch_size get_num_trainable_parameters
        _has_mixed_mesh_grads _mixed_mesh_grad_norm _prepare_context_parallel_inputs get_cp_size
        get_sp_size get_tp_size _move_model_to_device _build_accelerator_args
        create_accelerator_and_postprocess label_smoother neftune_noise_alpha""",
    "choose them with optim and lr_scheduler_type, or write a loop with Accelerator": """
        create_optimizer create_scheduler create_optimizer_and_scheduler get_decay_parameter_names
        get_optimizer_cls_and_kwargs get_optimizer_group get_learning_rates _get_learning_rate
        optimizer lr_scheduler optimizer_cls_and_kwargs""",
    "use compute_metrics or preprocess_logits_for_metrics, or override evaluate": """
        prediction_step evaluation_loop _evaluate _pad_tensors_to_max_len load_generation_config
        metrics_format""",
    "override get_train_dataloader or get_eval_dataloader": """
        _get_dataloader _get_eval_sampler _get_collator_with_removed_columns num_examples
        _remove_unused_columns _set_signature_columns_if_needed""",
    "prepare the dataset before giving it, or use formatting_func": """
        _prepare_dataset _reject_skip_prepare_without_labels""",
    "write further files in a callback's on_save": """
        _save _save_checkpoint _save_optimizer_and_scheduler _save_rng_state _save_scaler
        _load_from_checkpoint _load_best_model _load_optimizer_and_scheduler _load_rng_state
        _load_scaler _load_callback_state _issue_warnings_after_load _get_output_dir""",
    "yoke neither uploads nor searches": """
        push_to_hub init_hf_repo create_model_card _push_from_checkpoint _finish_current_push
        hyperparameter_search _hp_search_setup _report_to_hp_search _tune_save_checkpoint""",
}
_REMEDIES = {name: remedy for remedy, names in _REPLACED.items() for name in names.split()}


def remedy_for(name: str) -> str | None:
    return _REMEDIES.get(name)


def refuse_overrides(trainer: object) -> None:
    """Setting a member to None, as scripts do to reset the optimizer, asks for nothing."""
    for name in dir(trainer):
        if (remedy := remedy_for(name)) and getattr(trainer, name) is not None:
            raise UnsupportedError(
                f"{type(trainer).__name__} overrides {name}, which yoke would never use; {remedy}"
            )


def is_overridden(trainer: object, name: str) -> bool:
    """Goes by where the function was written, since `functools.wraps` copies its `__module__`."""
    namespace = getattr(getattr(trainer, name), "__globals__", {})
    return not namespace.get("__name__", "").startswith("yoke.")
