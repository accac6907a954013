"""Hollow models train from a folder of shards, and give one back."""

import copy
import json
import shutil

import pytest
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from baton import train
from examples.hollow import export_hollow
from tests.parity.command import baton, read_run
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.exporting import save_arrays
from tests.parity.models import Mlp, normalised
from tests.parity.trial import GRID, TWO, Trial
from tests.pretrained.hub import SIZES, Hub, llama, tensors_in

INDEX = "model.safetensors.index.json"
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
T5 = {
    "vocab_size": 100,
    "d_model": 32,
    "d_ff": 48,
    "d_kv": 8,
    "num_layers": 1,
    "num_heads": 4,
    "dropout_rate": 0.0,
}
FAMILIES = {
    "tied llama": lambda: (llama(tie_word_embeddings=True), hf.AutoModelForCausalLM),
    "bert, with a tied bias": lambda: (hf.BertConfig(**SIZES, **NO_DROPOUT), hf.AutoModelForMaskedLM),
    "t5, with a name that no module reads": lambda: (
        hf.T5Config(**T5, use_cache=False, decoder_start_token_id=0),
        hf.AutoModelForSeq2SeqLM,
    ),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return Hub(tmp_path_factory.mktemp("hollow")).hollow


@pytest.fixture
def hub(tmp_path, exported):
    hub = Hub(tmp_path)
    hub.hollow = exported
    return hub


def test_the_result_has_the_folders_names_and_files_but_no_stale_weights(hub):
    (hub.base / "tokenizer.json").symlink_to(shutil.copy(hub.base / "config.json", hub.folder / "blob"))
    names = {file.name for file in hub.base.iterdir()}
    (hub.base / "pytorch_model.bin").write_bytes(b"stale")
    hub.train(stages=3).succeeded()
    hub.assert_folder(hub.eager())
    assert {file.name for file in (hub.out / "model").iterdir()} == names
    assert not (hub.out / "model/tokenizer.json").is_symlink()
    assert not (hub.out / "weights.safetensors").exists()


@pytest.mark.parametrize("family", FAMILIES)
def test_tied_weights_are_found_again(tmp_path, family):
    hub = Hub(tmp_path, *FAMILIES[family]())
    hub.train(**GRID, shard="full", save_every=2, steps=2).succeeded()
    hub.train(stages=2, resume=True).succeeded()
    hub.assert_folder(hub.eager())
    assert tensors_in(hub.out / "model").keys() == tensors_in(hub.base).keys()


def test_a_float32_export_of_a_bf16_folder_gives_float32_and_keeps_extra_tensors(hub):
    shutil.rmtree(hub.base)
    hub.model.bfloat16().save_pretrained(hub.base)
    hub.model = hf.AutoModelForCausalLM.from_pretrained(hub.base, dtype=torch.float32)
    save_file(tensors_in(hub.base) | {"extra": torch.arange(3)}, hub.base / "model.safetensors")
    assert "'extra'" in hub.train(quiet=True).succeeded().errors
    assert tensors_in(hub.out / "model")["extra"].tolist() == [0, 1, 2]
    tuned = hf.AutoModelForCausalLM.from_pretrained(hub.out / "model")
    assert tuned.dtype == torch.float32
    assert_same_training(hub.model.state_dict(), hub.eager(), Outcome(hub.losses(), tuned.state_dict()))


@pytest.mark.parametrize(
    "config",
    [
        lambda: hf.BertConfig(**SIZES, **NO_DROPOUT, is_decoder=True),
        lambda: hf.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=4),
    ],
    ids=["renamed by transformers", "experts in pieces"],
)
def test_a_live_model_gets_its_weights_back_from_a_folder_with_other_names(tmp_path, config):
    hub = Hub(tmp_path, config(), shard_size="1GB")
    as_berts_ships = {
        name.replace("Norm.weight", "Norm.gamma"): each for name, each in tensors_in(hub.base).items()
    }
    save_file(as_berts_ships, hub.base / "model.safetensors")
    before, expected = copy.deepcopy(hub.model.state_dict()), hub.eager()
    train(hub.model, hub.arrays, init_from=hub.base, batch_size=8, lr=0.05, no_shuffle=True, out=hub.out)
    assert_same_training(before, expected, Outcome(hub.losses(), hub.model.state_dict()))
    assert tensors_in(hub.out / "model").keys() == as_berts_ships.keys()


def test_an_index_or_a_prefixed_file_gives_one_file(hub):
    prefixed = {f"_orig_mod.{name}": tensor for name, tensor in hub.model.state_dict().items()}
    for given in (hub.base / INDEX, save_arrays(prefixed, hub.folder / "prefixed.safetensors")):
        hub.train(init_from=given, overwrite=True).succeeded()
        assert_same_training(hub.model.state_dict(), hub.eager(), read_run(hub.out))


def test_a_trace_from_the_meta_device(tmp_path):
    trial = Trial(tmp_path, normalised(), batch=16, rows=48)
    with torch.device("meta"):
        torch.jit.trace(normalised(), torch.ones(16, 12), check_trace=False).save(trial.model_file)
    weights = save_arrays(trial.model.state_dict(), tmp_path / "start.safetensors")
    trial.assert_exact(per_microbatch=True, stages=2, microbatches=2, init_from=weights)


def test_check_profile_and_eval_take_a_meta_model_with_keyword_arguments(hub):
    flags = {"data": hub.data, "batch_size": 8, "stages": 2}
    baton("check", hub.hollow, **flags).refused("--init-from")
    assert "agree" in baton("check", hub.hollow, **flags, init_from=hub.base).succeeded().output
    baton("profile", hub.hollow, **flags, output=hub.folder / "costs.json").succeeded()
    baton("eval", hub.hollow, **flags, weights=hub.base, predictions=hub.folder / "scores").succeeded()
    torch.testing.assert_close(
        load_file(hub.folder / "scores")["logits"], hub.model(**hub.arrays).logits, rtol=1e-4, atol=1e-5
    )


class TestFrozenBase:
    FREEZE = ["*.mlp", "*norm", "*embed_tokens", "lm_head"]  # noqa: RUF012

    def test_only_what_changes_is_saved_and_the_rest_comes_from_the_base(self, hub):
        flags = {"freeze": self.FREEZE, "only_trained": True, "save_every": 1, "resume": True}
        assert "frozen" in hub.train(**flags, **GRID, shard="full", steps=2).succeeded().output
        hub.train(**flags, stages=3).succeeded()
        expected = hub.eager(trained="self_attn")
        weights = hub.out / "weights.safetensors"
        assert load_file(weights).keys() == {name for name in expected.weights if "self_attn" in name}
        assert not any(
            name.startswith("value") and "mlp" in name
            for name in tensors_in(hub.out / "checkpoints/step-00000003")
        )
        baton("export", hub.out, init_from=hub.base, output=hub.folder / "merged").succeeded()
        hub.assert_folder(expected, hub.folder / "merged")

        baton("eval", hub.hollow, data=hub.data, weights=weights).refused(
            "only the trained weights", "--init-from"
        )
        layered = baton("eval", hub.hollow, data=hub.data, init_from=hub.base, weights=weights).succeeded()
        assert (
            layered.output == baton("eval", hub.hollow, data=hub.data, weights=hub.folder / "merged").output
        )

    def test_a_base_that_changed_is_refused_before_any_step(self, hub):
        flags = {"freeze": self.FREEZE, "only_trained": True, "save_every": 1, "resume": True, "stages": 2}
        hub.train(**flags, steps=2).succeeded()
        hub.model.lm_head.weight.data[-1, -1] += 1
        hub.model.save_pretrained(hub.base, max_shard_size="20KB")
        hub.train(**flags).refused("base has changed", "lm_head.weight")
        assert len(hub.losses()) == 2

    def test_full_sharding_splits_it_and_a_checkpoint_holds_it_whole(self, tmp_path):
        trial = Trial(tmp_path, Mlp((12, *12 * [64], 10)))
        flags = {"freeze": "layers.?.*", "stages": 1, "replicas": 2, "shard": "full", "save_every": 3}
        trial.assert_exact(**flags)
        baton("export", trial.out, output=tmp_path / "exported").succeeded()
        torch.testing.assert_close(
            load_file(tmp_path / "exported"), read_run(trial.out).weights, rtol=0, atol=0
        )


class TestRefusals:
    def test_no_weights(self, hub):
        hub.train(init_from=None).refused("meta device", "--init-from")

    def test_a_buffer_that_no_checkpoint_holds(self, hub):
        arrays = {name: array[:2].to("meta") for name, array in hub.arrays.items()}
        hub.hollow = hub.folder / "bare.pt2"
        shapes = {name: {0: torch.export.Dim.DYNAMIC} for name in arrays}
        torch.export.save(torch.export.export(hub.on_meta(), (), arrays, dynamic_shapes=shapes), hub.hollow)
        hub.train().refused("'model.rotary_emb.inv_freq' is missing", "persistent=False")
        buffers = save_arrays(dict(hub.model.named_buffers()), hub.folder / "buffers.safetensors")
        hub.train(init_from=[hub.base, buffers]).succeeded()
        hub.assert_folder(hub.eager())

    def test_a_missing_shard_a_pointer_and_a_download_cut_short(self, hub):
        shard = sorted(hub.base.glob("*.safetensors"))[1]
        shard.write_bytes(shard.read_bytes()[:-5])
        hub.train().refused(shard.name, "cut short")
        shard.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
        hub.train().refused(shard.name, "Git LFS pointer")
        shard.unlink()
        hub.train().refused(shard.name, "missing")

    @pytest.mark.parametrize("name", ["../other.safetensors", "/other.safetensors"])
    def test_an_index_that_leaves_its_folder(self, hub, name):
        (hub.base / INDEX).write_text(json.dumps({"weight_map": {"lm_head.weight": name}}))
        hub.train().refused(name, "outside its folder")

    def test_tied_copies_that_differ(self, hub):
        tied = Hub(hub.folder / "tied", llama(tie_word_embeddings=True))
        tied.train(init_from=hub.base).refused("lm_head.weight", "embed_tokens.weight", "differ")

    def test_a_folder_of_the_users_is_not_replaced(self, hub):
        own = shutil.copytree(hub.base, hub.out / "model")
        hub.train(init_from=own, overwrite=True).refused("Baton did not write")
        shutil.rmtree(own)
        hub.train().succeeded()
        hub.train().refused("earlier run")
        hub.train(init_from=own, overwrite=True).succeeded()
        assert hub.losses()[0] < hub.eager().losses[0]


class TestGroups:
    def test_rates_and_decays_follow_the_schedule_on_shards(self, tmp_path):
        trial = Trial(tmp_path, Mlp())
        flags = GRID | {"shard": "optimizer", "weight_decay": 0.1, "warmup": 2}
        reply = trial.train(**flags, group=["layers.[08]:lr=0.5", "layers.0:lr=0.01,weight-decay=0"])
        groups = {"layers.8.*": {"lr": 0.5}, "layers.0.*": {"lr": 0.01, "weight_decay": 0}}
        trial.assert_result(reply, trial.eager(**flags, groups=groups, lr_shares=[0.5, 1, 1]))

    @pytest.mark.parametrize(
        ("group", "word"),
        [
            ("layer:lr=1", "matches no parameter"),
            ("layers.0:lr=0,1", "no setting"),
            ("layers.0:rate=1", "no setting"),
            ("layers.0", "lacks"),
            ("layers.0:lr=-1", "at least 0"),
            ("layers.2:lr=1", "no trained"),
        ],
    )
    def test_mistakes(self, tmp_path, group, word):
        Trial(tmp_path, Mlp()).assert_refused("--group", word, **TWO, group=group, freeze="layers.2")


def test_adapters_of_peft_train_on_the_plain_base(tmp_path):
    hub = Hub(tmp_path)
    settings = LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["q_proj"], init_lora_weights=False)
    export_hollow(get_peft_model(hub.on_meta(), settings), tmp_path / "adapted.pt2", 16)
    hub.hollow, hub.model = tmp_path / "adapted.pt2", get_peft_model(hub.model, settings)
    start = {name: weight for name, weight in hub.model.state_dict().items() if "lora_" in name}
    paths = [hub.base, save_arrays(start, tmp_path / "start.safetensors")]
    hub.train(init_from=paths, only_trained=True, stages=2).succeeded()
    expected = hub.eager(trained="lora_")
    expected = expected._replace(weights={name: expected.weights[name] for name in start})
    assert_same_training(start, expected, read_run(hub.out))
