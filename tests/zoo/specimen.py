"""An architecture's files: its data, its eager result and its exports, cached between runs."""

import ast
import copy
import fcntl
import hashlib
import inspect
import json
import os
import re
import shlex
import shutil
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors.torch import load_file

import baton as package
from tests.gpu.assembly import assert_assembles
from tests.lengths.ragged import Ragged
from tests.parity import eager, exporting
from tests.parity.command import baton, command_line, read_run
from tests.parity.comparison import assert_same_training
from tests.zoo import tasks

BATCH, ROWS, STEPS = 8, 24, 3
LIBRARIES = ("torch", "torchvision", "timm", "transformers", "onnx", "onnxscript")


class NotExportableError(Exception):
    """PyTorch itself cannot write this model in this format."""


def cache_folder():
    return Path(os.environ.get("BATON_ZOO_CACHE") or Path(os.environ["BATON_CACHE"], "zoo"))


def fingerprint(architecture):
    """Covers the code that makes the files, but for its layout, its comments and the other architectures."""
    trees = [ast.parse(inspect.getsource(module)) for module in (tasks, eager, exporting)]
    for node in ast.parse(inspect.getsource(inspect.getmodule(architecture.build))).body:
        if not isinstance(node, ast.FunctionDef) or node.name == architecture.build.__name__:
            trees.append(node)
    parts = [*map(ast.dump, trees), *map(version, LIBRARIES), BATCH, ROWS, STEPS]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Specimen:
    def __init__(self, architecture):
        self.architecture = architecture
        self.folder = cache_folder() / architecture.name

    def check(self, form, out, **more_flags):
        """Trains the exported model with `baton`, and asserts that the result is eager PyTorch's."""
        model = self.prepare(form)
        reply = baton("train", model, **self._baton_flags(form), **more_flags, out=out).succeeded()
        before = load_file(self.folder / "before.safetensors")
        expected = eager.Outcome(self.facts()["losses"], load_file(self.folder / "expected.safetensors"))
        actual = read_run(out)
        if form in ("trace", "script"):
            # TorchScript does not record that a buffer is no part of the state_dict.
            for name in self.facts()["transient"]:
                actual.weights.pop(name, None)
        try:
            assert_same_training(before, expected, actual, onnx=form.startswith("onnx"))
        except AssertionError as error:
            raise AssertionError(f"{error}\nfrom: {reply.command}") from None

    def check_live(self, out):
        """The same from Python, where the export must also pass the comparison with the live module."""
        self.prepare("pt2")
        model, arrays = self._model_and_arrays
        model, before = copy.deepcopy(model), load_file(self.folder / "before.safetensors")
        model.load_state_dict(before)
        try:
            run = package.train(model, **self._baton_flags("pt2") | {"data": arrays}, out=out)
        except package.Error as error:
            raise AssertionError(str(error)) from None
        expected = eager.Outcome(self.facts()["losses"], load_file(self.folder / "expected.safetensors"))
        assert_same_training(before, expected, eager.Outcome(run.losses, model.state_dict()))

    def check_lengths(self, folder):
        """The same with rows of random lengths. Returns whether the file takes more than one."""
        model, arrays = self._model_and_arrays
        rows = [{name: array[row].tolist() for name, array in arrays.items()} for row in range(ROWS)]
        for names in self.architecture.lengths:
            longest = arrays[names[0]].size(1)
            for index, row in enumerate(rows):
                length = longest if index == 0 else torch.randint(longest // 2 + 1, longest, ()).item()
                row |= {name: row[name][:length] for name in names if arrays[name].dim() > 1}
        # torch.export fixes the length of a recurrent layer.
        form = "script" if self.architecture.library == "torch.nn" else "pt2"
        trial = Ragged(folder, model, rows, form, self.architecture.lr)
        flags = {"fixed_length": self.architecture.has_one_length or None}
        flags |= {"trust_export": self.architecture.needs_trust or None}
        varies = "l0<" in trial.call("compile", **flags, compile_to="trace").succeeded().output
        fixed = {} if varies else {name: array.size(1) for name, array in arrays.items() if array.dim() > 1}
        layout = {"stages": self.architecture.stages, "microbatches": self.architecture.microbatches}
        trial.assert_exact(trial.eager(lengths=fixed), **layout, **flags)
        return varies

    def check_for_gpus(self, folder):
        """Trains it with a GPU's kernels, emulated, and assembles those in each precision.

        Returns what runs its attention in bf16, if anything.
        """
        flags = {"device": "cuda"}
        self.check("pt2", folder / "run", **flags, emulate_gpu=True)
        flags |= self._compile_flags("pt2")
        artifact = folder / "model.baton"
        for precision in ("fp32", "fp16", "bf16"):
            baton("compile", self.prepare("pt2"), **flags, precision=precision, output=artifact).succeeded()
            assert_assembles(artifact)
        launches = baton("inspect", artifact, kernels=True).succeeded().output
        if re.search(r"baton::(banded_)?attention", launches):
            return "masked"
        return "flash" if "baton::flash_attention" in launches else ""

    def _compile_flags(self, form):
        flags = self._baton_flags(form)
        return {
            name: flags.get(name)
            for name in ("data", "loss", "batch_size", "stages", "microbatches", "trust_export")
        }

    def split_share(self, form, parts):
        flags = self._compile_flags(form)
        reply = baton("plan", self.prepare(form), **flags, tensor_parallel=parts, json=True).succeeded()
        return json.loads(reply.output)["plans"][-1]["split_share"]

    def prepare(self, form):
        """Returns the model's file. command.sh beside it repeats the training by hand."""
        folder = self.folder / form
        script, failure = folder / "command.sh", folder / "not-exportable.txt"
        with self._lock():
            key = fingerprint(self.architecture)
            if not (self.folder / "facts.json").exists() or self.facts()["fingerprint"] != key:
                self._write_reference(key)
            if not script.exists() and not failure.exists():
                folder.mkdir(exist_ok=True)
                try:
                    model = self._export(form, folder)
                except NotExportableError as error:
                    failure.write_text(str(error))
                else:
                    command = shlex.join(command_line("train", model, **self._baton_flags(form)))
                    script.write_text(f'{command} --out "$(mktemp -d)" "$@"\n')
        if failure.exists():
            raise NotExportableError(failure.read_text())
        return folder / f"model{exporting.SUFFIX[form]}"

    def facts(self):
        return json.loads((self.folder / "facts.json").read_text())

    @contextmanager
    def _lock(self):
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_suffix(".lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @cached_property
    def _model_and_arrays(self):
        self.architecture.build()  # Importing a library may draw random numbers.
        torch.manual_seed(0)
        model, arrays = self.architecture.build(), self.architecture.data(ROWS)
        tasks.unsettle(model)
        if not self.architecture.batch_statistics:
            tasks.freeze_statistics(model, exporting.inputs_of(arrays, slice(None)))
        return model, arrays

    def _write_reference(self, key):
        model, arrays = self._model_and_arrays
        flags = {"optimizer": "sgd", "lr": self.architecture.lr, "batch_size": BATCH, "steps": STEPS}
        flags |= {"microbatches": self.architecture.microbatches}
        flags |= {"batch_norm": "microbatch"} if self.architecture.batch_statistics else {}
        flags |= {"loss": "cross_entropy"} if "target" in arrays else {}
        expected = eager.train_eagerly(
            model, arrays, flags, pick=lambda loss: loss, per_microbatch=self.architecture.batch_statistics
        )
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        exporting.save_arrays(arrays, self.folder / "data.safetensors")
        exporting.save_arrays(model.state_dict(), self.folder / "before.safetensors")
        exporting.save_arrays(expected.weights, self.folder / "expected.safetensors")
        frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
        facts = {"fingerprint": key, "flags": flags, "losses": expected.losses, "frozen": frozen}
        buffers = dict(model.named_buffers(remove_duplicate=False))
        facts["transient"] = sorted(buffers.keys() - model.state_dict().keys())
        (self.folder / "facts.json").write_text(json.dumps(facts, indent=1))

    def _export(self, form, folder):
        """Exports with a dynamic batch axis, or failing that with a static one."""
        model, arrays = self._model_and_arrays
        # The reference may come from a process with other threads, whose statistics round differently.
        model.load_state_dict(load_file(self.folder / "before.safetensors"))
        inputs = exporting.inputs_of(arrays, slice(BATCH))
        for static_batch in (False,) if form in ("trace", "script") else (False, True):
            try:
                return exporting.export(model, inputs, form, folder, static_batch)
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
        raise NotExportableError(reason)

    def _baton_flags(self, form):
        facts = self.facts()
        flags = {"data": self.folder / "data.safetensors", "stages": self.architecture.stages}
        flags |= {"trust_export": self.architecture.needs_trust or None}
        # ONNX does not record which weights are frozen.
        freeze = facts["frozen"] if form.startswith("onnx") else []
        freeze += self.architecture.unmarked_buffers if form == "onnx-legacy" else ()
        return flags | facts["flags"] | {"no_shuffle": True, "freeze": freeze}
