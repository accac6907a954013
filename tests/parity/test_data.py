"""Data files as people write them: each is read as meant, or refused with the reason."""

import json

import numpy
import pytest
import torch
from safetensors.torch import save_file

from tests.parity.models import Mlp
from tests.parity.trial import TWO, Trial


def test_metadata_and_arrays_that_the_model_does_not_take_are_ignored(trial):
    save_file(trial.arrays | {"row_number": torch.arange(24)}, trial.data_file, metadata={"by": "someone"})
    trial.assert_exact(**TWO)


def test_a_header_of_any_length_and_so_unaligned_arrays(trial):
    whole = trial.data_file.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.dumps(json.loads(whole[8:end]), indent=1).encode()
    header += b" " * ((1 - len(header)) % 8)
    trial.data_file.write_bytes(len(header).to_bytes(8, "little") + header + whole[end:])
    trial.assert_exact(**TWO)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32], ids=str)
def test_labels_of_a_narrower_type_are_exact(trial, dtype):
    save_file(trial.arrays | {"target": trial.arrays["target"].to(dtype)}, trial.data_file)
    trial.assert_exact(**TWO)


def test_fewer_rows_than_a_batch(trial):
    trial.replace_data(**{name: array[:3] for name, array in trial.arrays.items()})
    trial.assert_exact(**TWO)
    trial.assert_refused("--drop-last", **TWO, drop_last=True)


def test_no_rows(trial):
    trial.replace_data(**{name: array[:0] for name, array in trial.arrays.items()})
    trial.assert_refused(str(trial.data_file), "rows", **TWO)


def test_labels_in_a_column(trial):
    expected = trial.eager(**TWO)
    trial.replace_data(target=trial.arrays["target"].unsqueeze(1))
    trial.assert_result(trial.train(**TWO), expected)


def test_an_added_loss_without_a_target(trial):
    trial.replace_data(target=None)
    trial.assert_refused("target", "--loss", **TWO)


def write_npz(arrays, file):
    numpy.savez(file, **arrays)


def write_csv(arrays, file):
    numpy.savetxt(file, arrays["x"], delimiter=",")


@pytest.mark.parametrize("write", [torch.save, write_npz, write_csv])
def test_another_format_is_refused_with_the_way_to_write_safetensors(trial, write):
    with trial.data_file.open("wb") as file:
        write(trial.arrays, file)
    trial.assert_refused(str(trial.data_file), "save_file", **TWO)


def test_paths_with_spaces_quotes_and_accents(tmp_path):
    folder = tmp_path / "Zoë's $runs; {0} 100%"
    folder.mkdir()
    Trial(folder, Mlp()).assert_exact(**TWO)
