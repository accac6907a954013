"""Writes a PyTorch model to each kind of file that Baton reads."""

import copy
import hashlib
import pickle
from contextlib import redirect_stdout
from io import BytesIO, StringIO

import torch
from safetensors.torch import save_file

SUFFIX = {"trace": ".pt", "script": ".pt", "pt2": ".pt2", "onnx": ".onnx", "onnx-legacy": ".onnx"}
FORMATS = tuple(SUFFIX)


def inputs_of(arrays, rows):
    """The arguments of forward() for some rows. The array `target` is for --loss."""
    return {name: array[rows] for name, array in arrays.items() if name != "target"}


def save_arrays(arrays, path):
    save_file({name: array.contiguous().clone() for name, array in arrays.items()}, path)
    return path


def export(model, inputs, form, folder, static_batch=False, any_length=False):
    """Returns the path of the new file."""
    path = folder / f"model{SUFFIX[form]}"
    model, arguments, names = copy.deepcopy(model), tuple(inputs.values()), list(inputs)
    dynamic = None if static_batch else tuple({0: torch.export.Dim.DYNAMIC} for _ in arguments)
    axes = {name: {0: "batch"} for name in names}
    for name, array, shape in zip(names, arguments, dynamic or (), strict=not static_batch):
        if any_length and array.dim() > 1:
            shape[1], axes[name][1] = torch.export.Dim.AUTO, f"{name}_length"
    state = copy.deepcopy(model.state_dict())
    with redirect_stdout(StringIO()):
        if form == "script":
            torch.jit.script(model).save(path)
        elif form == "trace":
            traced = torch.jit.trace(model, arguments, strict=False, check_trace=False)
            model.load_state_dict(state)  # Tracing has moved the running statistics.
            traced.save(path)
        elif form == "pt2":
            torch.export.save(torch.export.export(model, arguments, dynamic_shapes=dynamic), path)
        elif form == "onnx":
            torch.onnx.export(
                model, arguments, path, input_names=names, dynamic_shapes=dynamic, optimize=False
            )
        else:
            torch.onnx.export(
                model,
                arguments,
                path,
                input_names=names,
                dynamic_axes=None if static_batch else axes,
                dynamo=False,
                do_constant_folding=False,
                training=torch.onnx.TrainingMode.PRESERVE,
            )
            restore_statistics(path, state)
    return path


class ByContents(pickle.Pickler):
    """A tensor's own pickle holds its address."""

    def __init__(self, file):
        super().__init__(file)
        self.numbers = {}

    def persistent_id(self, value):
        if not isinstance(value, torch.Tensor):
            return None
        contents = value.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()
        number = self.numbers.setdefault(value.untyped_storage().data_ptr(), len(self.numbers))
        return number, str(value.dtype), tuple(value.shape), value.requires_grad, contents


EXPORTS = {}


def shared_export(model, inputs, form, folder, static_batch=False):
    """Like `export`, but makes one `.pt2` for all tests of a process that have equal models and inputs."""
    description = BytesIO()
    try:
        ByContents(description).dump((model, inputs, static_batch))
    except (pickle.PicklingError, AttributeError, RuntimeError, TypeError):
        description = None
    if form != "pt2" or description is None:
        return export(model, inputs, form, folder, static_batch)
    path, key = folder / "model.pt2", hashlib.sha256(description.getvalue()).digest()
    if key not in EXPORTS:
        EXPORTS[key] = export(model, inputs, form, folder, static_batch).read_bytes()
    path.write_bytes(EXPORTS[key])
    return path


def restore_statistics(path, state):
    """The legacy exporter runs the model, and stores the running statistics as that has left them."""
    import onnx

    model = onnx.load(path)
    for stored in model.graph.initializer:
        if stored.name.endswith(("running_mean", "running_var")):
            stored.CopyFrom(onnx.numpy_helper.from_array(state[stored.name].numpy(), stored.name))
    onnx.save(model, path)
