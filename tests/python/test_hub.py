"""Downloads, and the cache that yoke shares with huggingface_hub."""

import copy
import json
import os
import pickle
import subprocess

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from mock_hub import NAME, SHORT_NAME, MockHub
from support import make_tiny_model, random_rows, write_jsonl

import yoke as yk

WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(tiny):
    hub = MockHub()
    hub.publish(tiny)
    yield hub
    hub.close()


@pytest.fixture
def client(yoke, hub, sanitized_dir, tmp_path):
    """The sanitized command, with no settings but the mock's address and a new home."""
    foreign = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_")
    yoke.env = {n: None for n in os.environ if n.startswith(foreign) or "proxy" in n.lower()}
    yoke.env |= {"HOME": tmp_path / "home", "HF_ENDPOINT": hub.urls["hub"]}
    yoke.program = sanitized_dir / "yoke"
    write_jsonl(tmp_path / "rows.jsonl", random_rows(1, longest=9))
    return yoke


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/.cache/huggingface/hub"


def score(client, name=NAME, **options):
    return client("eval", model_name_or_path=name, validation_file="rows.jsonl", **options)


def loss(client, name=NAME, **options):
    return json.loads(score(client, name, **options).stdout)["eval_loss"]


def failure(client, status, name=NAME, **options):
    return score(client, name, status=status, **options).stderr.splitlines()[-1]


def test_huggingface_hub_reads_what_yoke_cached(client, hub, tiny, cache):
    assert loss(client) == loss(client, tiny)
    for name in (WEIGHTS, "config.json", "tokenizer.json"):
        path = hf_hub_download(NAME, name, cache_dir=cache, local_files_only=True)
        assert os.path.islink(path) and os.path.getsize(path) == (tiny / name).stat().st_size
    info = scan_cache_dir(cache)
    assert not info.warnings and [repo.repo_id for repo in info.repos] == [NAME]

    hub.requests.clear()
    hf_hub_download(NAME, WEIGHTS, cache_dir=cache, endpoint=hub.urls["hub"])
    assert not hub.downloads()


def test_yoke_reads_what_huggingface_hub_cached(client, hub, tiny, cache):
    for path in tiny.iterdir():
        hf_hub_download(NAME, path.name, cache_dir=cache, endpoint=hub.urls["hub"])
    hub.requests.clear()
    assert loss(client, env={"HF_HUB_OFFLINE": 1}) == loss(client, tiny)
    assert not hub.requests
    score(client)
    assert not hub.downloads()


def test_a_cached_model_costs_one_request_and_survives_an_outage(client, hub):
    wanted = loss(client)
    hub.requests.clear()
    assert loss(client) == wanted and len(hub.requests) == 1
    hub.refusal = (503,)
    assert "using the cached copy" in score(client).stderr


def test_a_slow_hub_still_gives_the_latest_commit(client, hub, tmp_path):
    older = loss(client)
    hub.publish(newer := make_tiny_model(tmp_path / "newer", n_layer=1))
    hub.delays = [60]
    assert loss(client, env={"HF_HUB_ETAG_TIMEOUT": 1}) == older
    hub.delays = [2]
    assert loss(client) == loss(client, newer) != older


def test_revisions(client, hub, tmp_path):
    first_commit, first = hub.refs["main"], loss(client)
    newer = make_tiny_model(tmp_path / "newer", n_layer=1)
    hub.refs["release/v1"] = first_commit
    hub.publish(newer)
    assert loss(client) == loss(client, newer) != first
    assert len(hub.downloads("tokenizer.json")) == 1
    for revision in ("release/v1", first_commit):
        assert loss(client, model_revision=revision) == first
    assert 'no branch, tag or commit "v9"' in failure(client, 2, model_revision="v9")


def test_short_names(client, tiny):
    assert loss(client, SHORT_NAME) == loss(client, tiny)


@pytest.mark.parametrize(
    ("env", "options", "folder"),
    [
        ({"XDG_CACHE_HOME": "x"}, {}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, {}, "home/h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "my cache"}, {}, "my cache"),
        ({"HF_HUB_CACHE": "c"}, {"cache_dir": "given"}, "given"),
    ],
)
def test_where_the_cache_is(client, tmp_path, env, options, folder):
    score(client, env=env, **options)
    assert list(tmp_path.rglob("snapshots")) == [
        tmp_path / folder / "models--someone--tiny/snapshots"
    ]


@pytest.mark.parametrize("source", ["variable", "option", "login"])
def test_the_token_goes_to_the_hub_alone(client, hub, cache, source):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("hf_login\n")
    env = {} if source == "login" else {"HF_TOKEN": "hf_variable"}
    process = score(client, SHORT_NAME, env=env, token="hf_option" if source == "option" else None)
    sent = {(r.server, r.headers.get("Authorization")) for r in hub.requests}
    assert sent == {("hub", f"Bearer hf_{source}"), ("cdn", None)}
    assert "hf_" not in process.stderr


@pytest.fixture
def logged_in(hub, tmp_path, monkeypatch):
    """This process, with a stored token and the mock as its Hub."""
    for name in [n for n in os.environ if n.startswith("HF_") or "proxy" in n.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", hub.urls["hub"])
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    (tmp_path / "token").write_text("hf_login")


def load_everything(**how):
    kinds = (yk.AutoModel, yk.AutoTokenizer, yk.AutoConfig)
    return [kind.from_pretrained(NAME, **how) for kind in kinds]


def tokens_sent(hub):
    return {r.headers.get("Authorization") for r in hub.requests if r.server == "hub"}


@pytest.mark.parametrize(
    ("how", "sent"),
    [
        ({"token": False}, None),
        ({"use_auth_token": False, "token": None}, None),
        ({"token": True}, "Bearer hf_login"),
        ({"token": None}, "Bearer hf_login"),
        ({"token": "hf_given"}, "Bearer hf_given"),
    ],
)
@pytest.mark.usefixtures("logged_in")
def test_the_token_that_python_sends(hub, how, sent):
    load_everything(**how)[0].state_dict()
    assert tokens_sent(hub) == {sent}


@pytest.mark.usefixtures("logged_in")
def test_a_token_is_neither_pickled_nor_shown(hub, tmp_path):
    model, tokenizer, config = load_everything(token="hf_given")
    wanted = copy.deepcopy(model)([[1, 2]]).logits.tolist()
    assert tokens_sent(hub) == {"Bearer hf_given"}
    for thing in (model, model.weights, tokenizer, config):
        assert b"hf_given" not in pickle.dumps(thing)
        assert "hf_given" not in f"{thing!r} {vars(thing)}"
    assert pickle.loads(pickle.dumps(model))([[1, 2]]).logits.tolist() == wanted
    args = yk.SFTConfig(tmp_path, model_init_kwargs={"token": "hf_given"})
    assert "hf_given" not in f"{pickle.dumps(args)} {args} {args.to_dict()} {args.to_json_string()}"
    for name in ("token", "use_auth_token"):
        with pytest.raises(yk.UnsupportedError) as refusal:
            yk.TrainingArguments(tmp_path, **{name: "hf_given"})
        assert "hf_given" not in str(refusal.value)


@pytest.mark.usefixtures("logged_in")
def test_no_token_is_sent_for_the_tokenizer_of_such_a_model(hub, tmp_path):
    args = yk.SFTConfig(tmp_path / "out", model_init_kwargs={"token": False})
    yk.SFTTrainer(NAME, args, train_dataset=[{"text": "ab"}])
    assert tokens_sent(hub) == {None} and hub.downloads("tokenizer.json")


def test_a_token_or_name_cannot_change_the_request(client, hub):
    assert "line break" in failure(client, 2, env={"HF_TOKEN": "a\r\nX-Evil: 1"})
    assert "there is no folder" in failure(client, 2, "someone/tiny?x=../y")
    assert "--model_revision" in failure(client, 2, model_revision="../../other")
    assert not hub.requests


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(client, hub, variable):
    options = {"model_name_or_path": NAME, "train_file": "rows.jsonl"}
    client("tokenize", env={variable: hub.urls["proxy"]}, **options)
    assert {r.server for r in hub.requests} == {"proxy"}
    client("tokenize", env={variable: hub.urls["proxy"], "no_proxy": "127.0.0.1"}, **options)
    assert hub.requests[-1].server == "hub"


def ranges(hub):
    return [r.headers.get("Range") for r in hub.downloads(WEIGHTS) if r.server == "cdn"]


@pytest.mark.parametrize(
    ("faults", "thirds"),
    [
        (["cut", 503, "cut", 429], [0, 1, 1, 2, 2]),
        (["cut", "ignore range"], [0, 1]),
        (["cut", "corrupt"], [0, 1, 0]),
    ],
)
def test_retries_resume(client, hub, tiny, faults, thirds):
    hub.faults[WEIGHTS] = list(faults)
    assert loss(client) == loss(client, tiny)
    third = (tiny / WEIGHTS).stat().st_size // 3
    assert ranges(hub) == [f"bytes={n * third}-" if n else None for n in thirds]


def test_the_next_run_resumes(client, hub, tiny):
    hub.faults[WEIGHTS] = ["cut"] + [500] * 50
    assert "try again later" in failure(client, 1)
    hub.faults.clear()
    hub.requests.clear()
    assert loss(client) == loss(client, tiny)
    assert ranges(hub) == [f"bytes={(tiny / WEIGHTS).stat().st_size // 3}-"]


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_wrong_content_is_never_cached(client, hub, cache, name):
    hub.faults[name] = ["corrupt"] * 2
    assert "wrong size or hash" in failure(client, 1)
    assert not list(cache.glob(f"*/snapshots/*/{name}")) and not list(cache.rglob("*.incomplete"))


def test_parallel_runs_download_once(client, hub, tmp_path):
    command = client.command("eval", model_name_or_path=NAME, validation_file="rows.jsonl")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    runs = [
        subprocess.Popen(command, cwd=tmp_path, env=client.environment(), **quiet) for _ in "abc"
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert ranges(hub) == [None]


@pytest.mark.parametrize(
    ("refusal", "status", "words"),
    [
        ((401, {"X-Error-Code": "RepoNotFound"}), 2, "neither a folder nor a model"),
        ((403, {"X-Error-Code": "GatedRepo"}), 2, "is gated"),
        ((429, {"Retry-After": 0}), 1, "too many requests"),
        ((429, {"retry-after": "Thu, 01 Jan 2015 00:00:00 GMT"}), 1, "too many requests"),
        ((429, {"RateLimit": '"api";r=0;t=9999'}), 1, "too many requests"),
        ((502, {"Retry-After": 0}), 1, "try again later"),
        ((200,), 1, "without a valid commit"),
        ((302, {"Location": "/again"}), 1, "redirected too many times"),
    ],
)
def test_refusals(client, hub, refusal, status, words):
    hub.refusal = refusal
    error = failure(client, status)
    assert NAME in error and words in error


def test_offline_without_a_copy(client, hub):
    assert "offline mode is on" in failure(client, 2, env={"HF_HUB_OFFLINE": "1"})
    assert not hub.requests


@pytest.mark.usefixtures("logged_in")
def test_a_models_token_holds_for_its_config_and_adapter(hub, tmp_path):
    def load():
        return yk.AutoModelForCausalLM.from_pretrained(NAME, config=NAME, token=False)

    yk.get_peft_model(load(), yk.LoraConfig()).save_pretrained(tmp_path / "adapter")
    yk.PeftModel.from_pretrained(load(), tmp_path / "adapter")
    assert tokens_sent(hub) == {None}
