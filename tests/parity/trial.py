"""One model and its data, on disk for `baton` and in memory for eager PyTorch."""

from itertools import count

from tests.parity.command import baton, read_run
from tests.parity.comparison import assert_same_training
from tests.parity.eager import train_eagerly
from tests.parity.exporting import inputs_of, save_arrays, shared_export
from tests.parity.models import VECTORS

TWO = {"stages": 2, "microbatches": 4}
THREE = {"stages": 3, "microbatches": 4}
GRID = {"stages": 2, "replicas": 2, "microbatches": 2}
SPLIT = {"stages": 1, "tensor_parallel": 2, "microbatches": 2}
CUT_EVERYWHERE = {"split_at": "b,c,d", "microbatches": 4}
ADAMW = {"optimizer": "adamw", "lr": 1e-2, "weight_decay": 0.1, "eps": 1e-4, "clip_norm": 0.1}
EXPORTED = ("pt2", "onnx", "onnx-legacy")


class Trial:
    def __init__(self, folder, model, data=VECTORS, form="pt2", *, pick=None, batch=8, rows=24, static=False):
        """`pick` takes the loss from the outputs. Without it the model gets `--loss cross_entropy`."""
        self.folder, self.model, self.form, self.pick = folder, model, form, pick
        self.arrays = data(rows)
        self.model_file = shared_export(model, inputs_of(self.arrays, slice(batch)), form, folder, static)
        self.data_file = save_arrays(self.arrays, folder / "data.safetensors")
        self.compile_flags = {"data": self.data_file, "batch_size": batch}
        self.compile_flags |= {} if pick else {"loss": "cross_entropy"}
        self.run_flags = {
            "data": self.data_file,
            "optimizer": "sgd",
            "lr": 0.05,
            "steps": 3,
            "no_shuffle": True,
        }
        self._runs = count()
        self.out = None

    def replace_data(self, **arrays):
        """Changes arrays after the export. None removes one."""
        self.arrays = {name: array for name, array in (self.arrays | arrays).items() if array is not None}
        save_arrays(self.arrays, self.data_file)

    def new_out(self):
        self.out = self.folder / f"run{next(self._runs)}"
        return self.out

    def flags(self, **flags):
        merged = self.compile_flags | self.run_flags | flags
        return {name: value for name, value in merged.items() if value is not None}

    def call(self, command, **flags):
        """Calls a command that takes the model and the flags of `compile`."""
        return baton(command, self.model_file, **self.compile_flags | flags)

    def compile(self, **flags):
        artifact = self.folder / "model.baton"
        baton("compile", self.model_file, "-o", artifact, **self.compile_flags | flags).succeeded()
        return artifact

    def train(self, out=None, **flags):
        self.out = out or self.new_out()
        return baton("train", self.model_file, **self.flags(**flags), out=self.out)

    def outcome(self, **flags):
        self.train(**flags).succeeded()
        return read_run(self.out)

    def eager(self, per_microbatch=False, **flags):
        return train_eagerly(self.model, self.arrays, self.flags(**flags), self.pick, per_microbatch)

    def assert_result(self, reply, expected):
        """Asserts that the latest run succeeded with the `expected` losses and weights."""
        reply.succeeded()
        try:
            onnx = self.form.startswith("onnx")
            assert_same_training(self.model.state_dict(), expected, read_run(self.out), onnx)
        except AssertionError as error:
            raise AssertionError(f"{error}\nfrom: {reply.command}") from None
        return reply

    def assert_exact(self, per_microbatch=False, **flags):
        flags |= {"batch_norm": "microbatch"} if per_microbatch else {}
        return self.assert_result(self.train(**flags), self.eager(per_microbatch, **flags))

    def assert_refused(self, *words, **flags):
        reply = self.train(**flags).refused(*words)
        assert not (self.out / "metrics.jsonl").exists(), f"training began before the refusal; {reply}"
        return reply
