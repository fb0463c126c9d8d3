/* Options of Trainer, its example scripts and yoke's own interface that this release refuses. */
#include "base/memory.h"
#include "options/catalog.h"

#define NOT_YET "this release does not implement it"
#define NO_TRACKERS "it is for Trackio; use --report_to tensorboard, mlflow or wandb"
#define NO_UPLOADS "yoke does not upload; run `hf upload` on the output folder"
#define OWN_SHARDING "yoke shards by itself; use --zero_stage or --device_map auto"
#define RANK_0_ONLY "rank 0 alone prints and saves"
#define ONLY_FILES "yoke reads local files; use --train_file"
#define PYTORCH_ONLY "it tunes a part of the Python stack that yoke does not have, so remove it"
#define PRECISION "choose the precision with --fp32, --bf16 or --fp16, and --save_dtype"

static const yk_refusal refusals[] = {
    {"optim_target_modules", "", NOT_YET},
    {"sortish_sampler", "false", "use --train_sampling_strategy group_by_length"},
    {"label_names", "", NOT_YET},
    {"include_for_metrics", "", NOT_YET},
    {"include_inputs_for_metrics", "false", NOT_YET},
    {"log_level", "passive", NOT_YET},
    {"config_overrides", "", NOT_YET},
    {"model_type", "", NOT_YET},
    {"num_return_sequences", "1", NOT_YET},
    {"use_dora", "false", NOT_YET},
    {"label_all_tokens", "false", NOT_YET},
    {"return_entity_level_metrics", "false", NOT_YET},
    {"debug", "", NOT_YET},

    {"project", "huggingface", NO_TRACKERS},
    {"trackio_space_id", "", NO_TRACKERS},
    {"trackio_bucket_id", "", NO_TRACKERS},
    {"trackio_static_space_id", "", NO_TRACKERS},

    {"push_to_hub", "false", NO_UPLOADS},
    {"hub_token", "", NO_UPLOADS},
    {"hub_private_repo", "", NO_UPLOADS},
    {"hub_model_id", "", NO_UPLOADS},
    {"hub_strategy", "every_save", NO_UPLOADS},
    {"hub_always_push", "false", NO_UPLOADS},
    {"hub_revision", "", NO_UPLOADS},

    {"save_on_each_node", "false", RANK_0_ONLY},
    {"log_level_replica", "warning", RANK_0_ONLY},
    {"average_tokens_across_devices", "true", "the loss is always the mean over a step's labels"},
    {"accelerator_config", "", NOT_YET},
    {"parallelism_config", "", OWN_SHARDING},
    {"fsdp", "", OWN_SHARDING},
    {"fsdp_config", "", OWN_SHARDING},
    {"deepspeed", "", OWN_SHARDING},

    {"dataset_name", "", ONLY_FILES},
    {"dataset_config_name", "", ONLY_FILES},
    {"streaming", "false", ONLY_FILES},

    {"bf16_full_eval", "false", PRECISION},
    {"fp16_full_eval", "false", PRECISION},
    {"tf32", "false", PRECISION},
    {"dtype", "float32", PRECISION},
    {"torch_dtype", "float32", PRECISION},

    {"source_lang", "", "name the key with --source_column, as in translation.en"},
    {"target_lang", "", "name the key with --target_column, as in translation.de"},
};

/* What these ask for, yoke has no use for or does anyway. */
static const yk_refusal needless[] = {
    {"torch_compile", "false", PYTORCH_ONLY},
    {"torch_compile_backend", "", PYTORCH_ONLY},
    {"torch_compile_mode", "", PYTORCH_ONLY},
    {"use_liger_kernel", "false", PYTORCH_ONLY},
    {"liger_kernel_config", "", PYTORCH_ONLY},
    {"use_cache", "false", PYTORCH_ONLY},
    {"torch_empty_cache_steps", "", PYTORCH_ONLY},
    {"dataloader_num_workers", "0", PYTORCH_ONLY},
    {"dataloader_pin_memory", "true", PYTORCH_ONLY},
    {"dataloader_persistent_workers", "false", PYTORCH_ONLY},
    {"dataloader_prefetch_factor", "", PYTORCH_ONLY},
    {"dataloader_multiprocessing_context", "", PYTORCH_ONLY},
    {"dataloader_in_order", "true", PYTORCH_ONLY},
    {"remove_unused_columns", "true", PYTORCH_ONLY},
    {"eval_do_concat_batches", "true", PYTORCH_ONLY},
    {"eval_use_gather_object", "false", PYTORCH_ONLY},
    {"batch_eval_metrics", "false", PYTORCH_ONLY},
    {"skip_memory_metrics", "true", PYTORCH_ONLY},
    {"half_precision_backend", "auto", PYTORCH_ONLY},
    {"fp16_opt_level", "", PYTORCH_ONLY},
    {"attn_implementation", "", PYTORCH_ONLY},
    {"low_cpu_mem_usage", "true|false", PYTORCH_ONLY},
    {"use_fast_tokenizer", "true", PYTORCH_ONLY},
    {"trust_remote_code", "false", PYTORCH_ONLY},
    {"preprocessing_num_workers", "", PYTORCH_ONLY},
    {"gradient_checkpointing_kwargs", "{\"use_reentrant\":false}|{\"use_reentrant\":true}|{}",
     PYTORCH_ONLY},
    {"ddp_find_unused_parameters", "true|false", PYTORCH_ONLY},
    {"ddp_broadcast_buffers", "true|false", PYTORCH_ONLY},
    {"ddp_static_graph", "true|false", PYTORCH_ONLY},

    {"ddp_bucket_cap_mb", "", "each block's gradients are one bucket, so remove it"},
    {"log_on_each_node", "true|false", "rank 0 prints, and every process prints its failure"},
    {"length_column_name", "length", "yoke knows each row's length"},
    {"enable_jit_checkpoint", "true|false", "the command always saves on SIGINT and SIGTERM"},
    {"ignore_data_skip", "false", "a resumed run jumps to its place in the data at no cost"},
    {"restore_callback_states_from_checkpoint", "true|false",
     "early stopping always resumes with its count"},
    {"include_num_input_tokens_seen", "no|false|non_padding", "real tokens are always counted"},
    {"full_determinism", "true|false", "runs always repeat exactly"},
    {"logging_nan_inf_filter", "false", "yoke never hides a loss that is not finite"},
    {"ignore_mismatched_sizes", "true", "new labels always get a new output layer"},
    {"ignore_pad_token_for_loss", "true", "yoke never pads"},
    {"pad_to_max_length", "false", "yoke never pads, so remove it"},
};

const yk_refusal *yk_refusal_at(size_t index)
{
    if (yk_is_needless(index))
        return index - YK_COUNT(refusals) < YK_COUNT(needless)
                   ? &needless[index - YK_COUNT(refusals)]
                   : NULL;
    return &refusals[index];
}

bool yk_is_needless(size_t index)
{
    return index >= YK_COUNT(refusals);
}
