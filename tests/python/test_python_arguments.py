"""`TrainingArguments` beside the real class: members, parsers, extras, secrets and refusals."""

import copy
import dataclasses
import inspect
import json
import pickle

import cloudpickle
import pytest
import surface
import transformers as hf
import trl
from transformers.trainer_utils import IntervalStrategy, SchedulerType
from transformers.training_args import OptimizerNames, ParallelMode

import yoke as yk
from yoke import _refusals
from yoke._native.catalog import CATALOG

CLASSES = ["TrainingArguments", "Seq2SeqTrainingArguments"]
SECRET = "hf_do_not_show"


@pytest.fixture
def patched(monkeypatch):
    """As under `yoke run`, where a refusal waits for the trainer."""
    monkeypatch.setattr(_refusals, "is_patched", True)
    monkeypatch.delenv("YOKE_NATIVE_ONLY", raising=False)


def parse(kinds, line, parser=hf.HfArgumentParser, **how):
    return parser(kinds).parse_args_into_dataclasses(line.split(), look_for_args_file=False, **how)


def assert_same_values(ours, wanted):
    for field in dataclasses.fields(wanted):
        own, real = getattr(ours, field.name), getattr(wanted, field.name)
        assert own == real and type(own).__name__ == type(real).__name__, field.name


@pytest.mark.parametrize("name", CLASSES)
def test_the_whole_public_surface(name):
    real, own = getattr(hf, name), getattr(yk, name)
    wanted, ours = real(), own()
    assert surface.missing_members(wanted, ours) == []
    assert surface.signature_gaps(wanted, ours) == {}
    assert surface.missing_parameters(real, own) == []
    defaults = [[(f.name, f.default) for f in dataclasses.fields(kind)] for kind in (own, real)]
    assert defaults[0] == defaults[1]
    assert own.__init__.__code__.co_varnames == real.__init__.__code__.co_varnames
    assert list(inspect.signature(own).parameters) == list(inspect.signature(real).parameters)
    assert inspect.getfullargspec(own.__init__).args == inspect.getfullargspec(real.__init__).args
    for member in surface.public_members(wanted):
        if not callable(getattr(wanted, member)) and member != "distributed_state":
            assert getattr(ours, member) == getattr(wanted, member), member
    assert surface.missing_members(wanted.distributed_state, ours.distributed_state) == []


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"metric_for_best_model": "accuracy", "report_to": "tensorboard", "bf16": True},
        {"metric_for_best_model": "eval_dev_loss", "include_num_input_tokens_seen": True},
        {"load_best_model_at_end": True, "eval_strategy": "steps", "logging_steps": 50.0},
        {"lr_scheduler_type": "cosine", "lr_scheduler_kwargs": '{"num_cycles": "2"}'},
        {"lr_scheduler_type": "reduce_lr_on_plateau", "eval_strategy": IntervalStrategy.EPOCH},
        {"torch_compile_mode": "max-autotune", "log_level": "info", "warmup_steps": 0.25},
        {"accelerator_config": {"non_blocking": True}, "hub_strategy": "end", "warmup_steps": 7},
    ],
    ids=str,
)
def test_derived_values_are_the_real_ones(settings):
    ours, wanted = (kind.TrainingArguments(use_cpu=True, **settings) for kind in (yk, hf))
    assert_same_values(ours, wanted)
    assert json.loads(ours.to_json_string()) == json.loads(wanted.to_json_string())
    assert ours.to_sanitized_dict() == wanted.to_sanitized_dict()
    assert ours.get_warmup_steps(30) == wanted.get_warmup_steps(30)
    assert ours.get_process_log_level() == wanted.get_process_log_level()
    assert ours.parallel_mode in {ParallelMode.NOT_PARALLEL}
    assert ours.parallel_mode.value == wanted.parallel_mode.value


def test_the_setters_set_what_the_real_ones_do(patched):
    ours, wanted = yk.TrainingArguments(), hf.TrainingArguments()
    special = {"strategy": "epoch", "name": "constant", "level": "info", "replica_level": "error"}
    for name in filter(lambda name: name.startswith("set_"), dir(wanted)):
        parameters = inspect.signature(getattr(wanted, name)).parameters
        values = {key: special.get(key, place + 2) for place, key in enumerate(parameters)}
        values |= {"set_optimizer": {"name": "sgd"}, "set_push_to_hub": {"strategy": "end"}}.get(
            name, {}
        )
        for given in ({key: "me/it" for key in values if key == "model_id"}, values):
            assert getattr(ours, name)(**given) is ours
            assert_same_values(ours, getattr(wanted, name)(**given))


def test_every_real_choice_is_honoured_or_refused_as_unsupported():
    for name, kind in {"optim": OptimizerNames, "lr_scheduler_type": SchedulerType}.items():
        for member in kind:
            try:
                assert getattr(yk.TrainingArguments(**{name: member}), name) == member
            except yk.UnsupportedError as error:
                assert member.value in str(error)
        with pytest.raises(ValueError, match=name) as caught:
            yk.TrainingArguments(**{name: "adamw_mistaken"})
        assert caught.type is ValueError


def test_every_option_of_the_libraries_is_of_one_kind():
    kinds = (hf.Seq2SeqTrainingArguments, trl.SFTConfig, trl.ModelConfig, trl.ScriptArguments)
    assert {field.name for kind in kinds for field in dataclasses.fields(kind)} <= CATALOG.keys()


def test_every_keyword_is_honoured_needless_or_refused():
    others = {"hub_strategy": "end", "log_level": "info", "log_level_replica": "info"}
    others |= {"dataloader_multiprocessing_context": "fork", "ddp_backend": "gloo", "fsdp": True}
    others |= {"optim": "sgd", "lr_scheduler_type": "cosine", "report_to": "tensorboard"}
    others |= dict.fromkeys(("eval_strategy", "save_strategy", "logging_strategy"), "epoch")
    others |= {"train_sampling_strategy": "sequential", "deepspeed": {"gradient_clipping": "auto"}}
    others |= {"accelerator_config": {"non_blocking": True}, "lr_scheduler_kwargs": {"power": 2}}
    by_trainer = {name for name, facts in CATALOG.items() if facts["kind"] == "script"}
    by_trainer |= {"do_train", "do_eval", "do_predict", "bf16_full_eval", "fp16_full_eval"}
    usual = yk.TrainingArguments().native_options()
    for field in dataclasses.fields(hf.TrainingArguments):
        if field.name in by_trainer:
            continue
        by_type = {"bool": not field.default, "int": 2, "number": 0.5}
        value = others.get(field.name) or by_type.get(CATALOG[field.name].get("type"), "other")
        try:
            args = yk.TrainingArguments(**{field.name: value})
        except yk.UnsupportedError as error:
            assert field.name in str(error)
        else:
            assert args.native_options() != usual or args.needless_options(), field.name


def test_needless_options_are_listed_if_the_script_changed_them():
    given = {"torch_compile": True, "tf32": False, "dataloader_num_workers": 2, "log_level": "info"}
    args = yk.TrainingArguments(use_cpu=True, skip_memory_metrics=True, label_names=["a"], **given)
    args.use_liger_kernel, args.attn_implementation = True, "the script's own"
    assert set(args.needless_options()) == {*given, "use_liger_kernel"}
    assert args.native_options() == yk.TrainingArguments(use_cpu=True).native_options()
    assert parse(yk.TrainingArguments, "--use_cpu")[0].needless_options() == []
    with pytest.raises(ValueError, match="log_level"):
        yk.TrainingArguments(log_level="loud")


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"max_grad_norm": -1}, {"max_grad_norm": 0}),
        ({"max_steps": 3, "num_train_epochs": 0, "save_total_limit": -1}, {"max_steps": 3}),
        (
            {"logging_strategy": "no", "logging_steps": 0, "run_name": ""},
            {"logging_strategy": "no"},
        ),
        ({"logging_steps": float("inf")}, {"logging_steps": 2**31 - 1}),
        ({"save_steps": 0}, {"save_steps": 2**31 - 1}),
        ({"warmup_steps": 3, "warmup_ratio": 0.5}, {"warmup_steps": 3}),
        ({"report_to": ["trackio", "wandb"], "fsdp": "", "deepspeed": None}, {}),
        ({"bf16": False}, {"bf16": False}),
        ({"adafactor": True, "no_cuda": True}, {"optim": "adafactor", "use_cpu": True}),
    ],
    ids=str,
)
def test_values_in_the_librarys_terms(given, wanted):
    usual = yk.TrainingArguments().native_options()
    assert yk.TrainingArguments(**given).native_options() == usual | wanted


@pytest.mark.parametrize(
    "setting", [{"push_to_hub": True}, {"optim": "lion_8bit"}, {"past_index": 2}], ids=str
)
def test_a_refusal_waits_only_for_a_hand_over(setting, patched):
    ((name, value),) = setting.items()
    later = yk.TrainingArguments()
    setattr(later, name, value)
    for args in (yk.TrainingArguments(**setting, metric_for_best_model="f1"), later):
        assert getattr(args, name) == value and args.to_dict()[name] == value
        assert args.eval_strategy.value == "no" and name in str(args)
        with pytest.raises(yk.UnsupportedError, match=name):
            args.check_supported()
    with pytest.raises(yk.UnsupportedError, match=name):
        yk.TrainingArguments(native_only=True, **setting)
    with pytest.raises(yk.UnsupportedError, match=name):
        setattr(yk.TrainingArguments(native_only=True), name, value)


def test_given_fields_are_the_scripts_under_its_names():
    args = yk.TrainingArguments("out", evaluation_strategy="steps", hub_token=SECRET, use_cpu=True)
    args.seed, args.alpha = 3, 0.5
    given = {"output_dir": "out", "hub_token": SECRET, "use_cpu": True, "seed": 3, "alpha": 0.5}
    assert args.given_fields() == given | {"evaluation_strategy": "steps"}
    assert (args.eval_strategy, args.evaluation_strategy) == (IntervalStrategy.STEPS, "steps")
    other = copy.copy(args)
    other.eval_strategy = "epoch"
    assert other.given_fields() == given | {"eval_strategy": "epoch"} != args.given_fields()
    other.evaluation_strategy = "no"
    assert other.eval_strategy == "no" and "eval_strategy" not in other.given_fields()


def test_a_wrong_keyword_gets_only_a_close_suggestion():
    for name, meant in {"lerning_rate": "learning_rate", "lr": "learning_rate"}.items():
        with pytest.raises(TypeError, match=f"did you mean `{meant}`"):
            yk.TrainingArguments(**{name: 1})
    with pytest.raises(ValueError, match="did you mean `eos_token`"):
        yk.SFTConfig(eos_tokn="a")
    for name in ("eos_token", "unk_token", "min_steps", "train_file"):
        with pytest.raises(ValueError, match=name) as caught:
            yk.TrainingArguments(**{name: "a"})
        assert "did you mean" not in str(caught.value) and "hub_token" not in str(caught.value)


@dataclasses.dataclass
class OwnArguments(yk.TrainingArguments):
    dropout: float = 0.3
    warmup_ratio: float = 0.25
    evaluation_strategy: str = "epoch"
    load_in_4bit: bool = True
    attn_implementation: str = "eager"


class WithConstructor(yk.TrainingArguments):
    def __init__(self, *values, class_weights="own", **keywords):
        super().__init__(*values, evaluation_strategy="epoch", **keywords)
        self.class_weights = class_weights


def test_a_subclass_keeps_its_own_names(patched):
    args = OwnArguments(zero_stage=1)
    args.class_weights = "the script's"
    args.check_supported()
    wanted = {"warmup_ratio": 0.25, "eval_strategy": "epoch", "eval_steps": None, "zero_stage": 1}
    assert {name: args.native_options().get(name) for name in wanted} == wanted
    assert not {"dropout", "class_weights"} & args.native_options().keys()
    assert (args.dropout, args.needless_options()) == (0.3, [])
    other = WithConstructor("out", class_weights="mine", dropout=0)
    assert (other.class_weights, other.eval_strategy) == ("mine", "epoch")
    assert other.native_options().keys() & {"dropout", "class_weights"} == {"dropout"}


@dataclasses.dataclass
class WithYokesNames(yk.TrainingArguments):
    zero_stage: int = 2
    dropout: float = 0.25


def test_a_subclass_may_redeclare_yokes_options():
    options = WithYokesNames().native_options()
    assert (options["zero_stage"], options["dropout"]) == (2, 0.25)


def test_anothers_subclass_redeclares_only_the_unmistakable_ones(patched):
    assert WithYokesNames().native_options().keys() & {"zero_stage", "dropout"} == {"zero_stage"}


@pytest.mark.parametrize(("is_patched", "wanted"), [(True, None), (False, "earlier")])
def test_anothers_script_resumes_only_through_train(monkeypatch, is_patched, wanted):
    monkeypatch.setattr(_refusals, "is_patched", is_patched)
    args = yk.TrainingArguments(resume_from_checkpoint="earlier")
    assert args.native_options().get("resume_from_checkpoint") == wanted
    assert args.resume_from_checkpoint == "earlier"


def test_asdict_keeps_yokes_options():
    args = yk.TrainingArguments(dropout=0.1, warmup_ratio=0.2, bf16=False, fp16=False)
    values = dataclasses.asdict(args)
    assert (values["dropout"], values["warmup_ratio"]) == (0.1, 0.2)
    assert yk.TrainingArguments(**values).native_options() == args.native_options()


def test_copies_have_the_same_options():
    @dataclasses.dataclass
    class Local(yk.Seq2SeqTrainingArguments):
        alpha: float = 0.5

    args = Local(dropout=0.1, warmup_ratio=0.2, evaluation_strategy="epoch", fsdp="shard_grad_op")
    again = cloudpickle.loads(cloudpickle.dumps(args))
    for made in (copy.copy(args), copy.deepcopy(args), dataclasses.replace(args), again):
        assert made.native_options() == args.native_options() and made.to_dict() == args.to_dict()
    changed = dataclasses.replace(args, dropout=0.2, eval_strategy="no")
    assert (changed.dropout, changed.evaluation_strategy, changed.warmup_ratio) == (0.2, "no", 0.2)
    assert type(again)(dropout=0.3).dropout == 0.3
    assert hf.TrainingArguments(**dataclasses.asdict(yk.TrainingArguments(seed=1))).seed == 1


@pytest.mark.parametrize("kind", [yk.TrainingArguments, OwnArguments, yk.SFTConfig])
def test_a_token_is_never_shown_or_pickled(kind):
    args = kind(hub_token=SECRET, push_to_hub_token=SECRET)
    args.model_init_kwargs, args.own_token, args.image_token = {"token": SECRET}, SECRET, "<i>"
    assert pickle.loads(pickle.dumps(args)).image_token == "<i>"
    shown = [repr(args), str(args), args.to_json_string(), args.to_sanitized_dict()]
    assert SECRET not in str([*shown, args.needless_options(), pickle.dumps(args)])
    assert args.hub_token == copy.deepcopy(args).hub_token == SECRET


PARSERS = pytest.mark.parametrize("parser", [hf.HfArgumentParser, trl.TrlParser])


@PARSERS
@pytest.mark.parametrize("name", CLASSES)
def test_a_command_line_gives_the_real_values(parser, name):
    line = """--output-dir out --do_train --use_cpu true --no_dataloader_pin_memory --tf32 false
        --eval_strategy=steps --logging_steps 5 --label_names a b --lr_scheduler_type cosine
        --lr_scheduler_kwargs {"num_cycles":2} --report_to tensorboard --learning_r 0.1 --bf16
        --include_num_input_tokens_seen --optim sgd --accelerator_config {"non_blocking":true}"""
    (ours,), (wanted,) = (parse(getattr(kind, name), line, parser) for kind in (yk, hf))
    assert_same_values(ours, wanted)
    real_flags = parser(getattr(hf, name))._option_string_actions.keys()
    assert real_flags == parser(getattr(yk, name))._option_string_actions.keys()


@PARSERS
def test_extras_are_parsed_too(parser, tmp_path):
    values = {"evaluation_strategy": "epoch", "warmup_ratio": 0.1, "overwrite_output_dir": True}
    values |= {"save_safetensors": False, "class_weights": ["1", "2"], "native_only": True}
    line = """--evaluation_strategy epoch --warmup-ratio=0.1 --overwrite_output_dir
        --no_save_safetensors --class_weights 1 2 --native_only"""
    (tmp_path / "run.yaml").write_text(json.dumps(values))
    made = parser(yk.TrainingArguments)
    ways = [parse(yk.TrainingArguments, line, parser), made.parse_yaml_file(tmp_path / "run.yaml")]
    if parser is trl.TrlParser:
        ways.append(made.parse_args_and_config(["--config", str(tmp_path / "run.yaml")]))
    for (args,) in ways:
        assert args.native_options() == yk.TrainingArguments(**values).native_options()
        assert args.native_only and args.do_eval
    assert "--zero_stage" in made.format_help() and "The peak learning" in made.format_help()
    assert parse(yk.TrainingArguments, "--bf16 false", parser)[0].native_options()["bf16"] is False
    with pytest.raises(ValueError, match="--zero_stages"):
        parse(yk.TrainingArguments, "--zero_stages 1", parser)


@dataclasses.dataclass
class ScriptArguments:
    dropout: float = 0.0
    overwrite_output_dir: bool = False
    max_memory_gb: int = 0


@PARSERS
@pytest.mark.parametrize("order", [1, -1])
def test_extras_take_nothing_of_the_scripts(parser, order):
    kinds = (ScriptArguments, yk.TrainingArguments)[::order]
    usual = yk.TrainingArguments().native_options()
    made = parser(kinds)
    made.add_argument("--num_processes", type=int)
    line = "--dropout 0.5 --overwrite_output_dir --max_memory 3 --num_processes 9"
    *parsed, others = made.parse_args_into_dataclasses(line.split(), look_for_args_file=False)
    from_dict = made.parse_dict({"dropout": 0.5, "overwrite_output_dir": True, "max_memory_gb": 3})
    for own, args in (parsed[::order], from_dict[::order]):
        assert own == ScriptArguments(0.5, True, 3) and args.native_options() == usual
    assert others.num_processes == 9

    line = "--device_map cuda --warmup_ratio 0.1"
    *parsed, rest = parse(kinds, line, parser, return_remaining_strings=True)
    assert rest == ["--device_map", "cuda"]
    assert parsed[::order][1].native_options() == usual | {"warmup_ratio": 0.1}
