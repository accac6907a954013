"""Image files load as they look, and their CSV files as spreadsheets save them."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin
from safetensors.torch import load_file, save_file
from torch import nn

from tests.parity.command import baton, read_metrics
from tests.parity.trial import TWO, Trial

SIDE = 8
WORDS = ["ant", "bee", "zèbre"]


class Probe(nn.Module):
    """Its first output is its input, so that `baton eval` shows what was loaded."""

    def __init__(self):
        super().__init__()
        self.one = nn.Parameter(torch.ones(()))

    def forward(self, x):
        seen = x * self.one
        return seen, seen.mean()


def noise(width=SIDE, height=SIDE, mode="RGB"):
    return Image.fromarray(torch.randint(256, (height, width, len(mode)), dtype=torch.uint8).numpy()).convert(
        mode
    )


def as_tensor(image):
    return torch.tensor(np.array(image.convert("RGB"))).permute(2, 0, 1) / 255


def loaded(folder, images, **flags):
    """`images` are saved, as one class, with the settings beside each."""
    (folder / "data/class").mkdir(parents=True)
    for name, (image, settings) in images.items():
        image.save(folder / "data/class" / name, **settings)
    torch.jit.script(Probe()).save(folder / "probe.pt")
    predictions = folder / "seen.safetensors"
    baton("eval", folder / "probe.pt", data=folder / "data", predictions=predictions, **flags).succeeded()
    return load_file(predictions)["output_0"], [
        Image.open(folder / "data/class" / name) for name in sorted(images)
    ]


def assert_within_levels(seen, expected, levels):
    assert (seen - torch.stack(expected)).abs().max() * 255 <= levels + 1e-3


def test_grey_cmyk_palette_and_transparent_images_load_as_they_look(tmp_path):
    images = {f"{mode}.jpg": (noise().convert(mode), {}) for mode in ("RGB", "L", "CMYK")}
    images |= {
        f"{mode}.PNG": (noise(mode="RGBA").convert(mode), {}) for mode in ("RGB", "L", "P", "LA", "RGBA")
    }
    seen, files = loaded(tmp_path, images)
    white = Image.new("RGBA", (SIDE, SIDE), "white")
    assert_within_levels(
        seen, [as_tensor(Image.alpha_composite(white, file.convert("RGBA"))) for file in files], 1
    )


def test_each_format_loads_as_pillow_loads_it(tmp_path):
    gamma = PngImagePlugin.PngInfo()
    gamma.add(b"gAMA", (100000).to_bytes(4, "big"))
    kinds = {"webp": "RGB RGBA", "bmp": "RGB L P 1", "tiff": "RGB RGBA L P CMYK", "gif": "P L", "jfif": "RGB"}
    images = {
        f"{mode}.{kind}": (noise(mode="RGBA").convert(mode), {})
        for kind, modes in kinds.items()
        for mode in modes.split()
    }
    images |= {
        "gamma.png": (noise(), {"pnginfo": gamma}),
        "packed.tif": (noise(), {"compression": "tiff_lzw"}),
    }
    seen, files = loaded(tmp_path, images)
    white = Image.new("RGBA", (SIDE, SIDE), "white")
    assert_within_levels(
        seen, [as_tensor(Image.alpha_composite(white, file.convert("RGBA"))) for file in files], 1
    )


def test_every_exif_orientation_is_set_upright(tmp_path):
    images = {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        images[f"{orientation}.jpg"] = (noise(16, 8) if orientation < 5 else noise(8, 16), {"exif": exif})
    seen, files = loaded(tmp_path, images)
    assert_within_levels(seen, [as_tensor(ImageOps.exif_transpose(file)) for file in files], 1)


def test_resizing_and_normalizing_are_torchvisions(tmp_path):
    images = {"a.png": (noise(31, 17), {}), "b.png": (noise(5, 9), {})}
    seen, files = loaded(tmp_path, images, resize="6,10", normalize="0.1,0.2,0.3,0.5,2,4")
    mean, deviation = torch.tensor([[0.1, 0.2, 0.3], [0.5, 2, 4]]).view(2, 3, 1, 1)
    expected = [as_tensor(file.resize((10, 6), Image.Resampling.BILINEAR)) for file in files]
    assert_within_levels(seen * deviation + mean, expected, 1)


@pytest.fixture
def trial(tmp_path):
    """Eight images of each word, in subfolders and in that order."""
    pictures = [noise() for _ in range(24)]
    for row, picture in enumerate(pictures):
        (tmp_path / "images" / WORDS[row // 8]).mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / "images" / file_of(row))

    class Classifier(nn.Sequential):
        def forward(self, x):
            return super().forward(x)

    model = Classifier(nn.Flatten(), nn.Linear(3 * SIDE * SIDE, 16), nn.Tanh(), nn.Linear(16, 3))
    arrays = {"x": torch.stack([as_tensor(picture) for picture in pictures]), "target": torch.arange(24) // 8}
    return Trial(tmp_path, model, lambda _: arrays)


def file_of(row):
    return f"{WORDS[row // 8]}/{row:02}.png"


def table(line, header="file,label", end="\n"):
    return (
        end.join(
            [
                header,
                *(line.format(file=file_of(row), number=row // 8, word=WORDS[row // 8]) for row in range(24)),
            ]
        )
        + end
    )


CSV_FILES = {
    "plain": table("{file},{number}").encode(),
    "exponents": table("{file},{number}.0e+00").encode(),
    "words": table("{file},{word}").encode(),
    "no-header": table("{file},{word}", header="").encode(),
    "excel": table("{file};{number},0;;\r\n;;;", "My images;;;\r\n\r\nFile;LABEL;;", "\r\n").encode(
        "utf-8-sig"
    ),
    "windows": table(' "{word}" , "{file}"', "Class,Image", "\r\n").replace("/", "\\").encode("cp1252"),
    "unicode-text": table("7\t{file}\t{word}", "id\tpath\tcategory", "\r\n").encode("utf-16"),
    "letter-case": table("{file},{word}").replace(",bee", ",BEE", 3).encode(),
    "no-extension": table("{file},{number}", "id,label").replace(".png", "").encode(),
}


def test_subfolders_are_classes_on_any_layout(trial):
    trial.assert_exact(stages=2, replicas=2, microbatches=2, data=trial.folder / "images")


@pytest.mark.parametrize("kind", CSV_FILES)
def test_a_csv_file_as_people_save_it(trial, kind):
    (trial.folder / "labels.csv").write_bytes(CSV_FILES[kind])
    trial.assert_exact(data=trial.folder / "labels.csv", encoding="cp1252" if kind == "windows" else None)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("bee/09.png", "bee/9.png", "missing"),
        ("09.png,1", "09.png,", "no label"),
        ("09.png,1", "09.png,l", "'l'"),
        ("09.png,1", "09.png,1.5", "whole"),
        ("bee/09", '"bee/09', "quote"),
    ],
)
def test_a_fault_in_a_csv_file_is_named_with_its_line(trial, old, new, words):
    (trial.folder / "labels.csv").write_text(table("{file},{number}").replace(old, new))
    trial.assert_refused("line 11", "labels.csv", words, data=trial.folder / "labels.csv")


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF"])
def test_a_damaged_image_is_named_with_its_row(trial, form):
    path = trial.folder / "images" / file_of(9)
    noise().save(path, form)
    path.write_bytes(path.read_bytes()[:-40])
    trial.train(**TWO, data=trial.folder / "images").refused("row 9", "09.png")


def test_images_of_different_sizes_need_resize(trial):
    noise(9, 9).save(trial.folder / "images" / file_of(3))
    trial.train(data=trial.folder / "images").refused("row 3", "9 x 9", "--resize")


@pytest.mark.parametrize("change", [{"random_crop": 2, "random_flip": True}, {"random_resized_crop": 0.2}])
def test_random_crops_and_flips_depend_on_the_seed_and_not_on_the_layout(trial, change):
    flags = {"data": trial.folder / "images", **change}
    alone = trial.outcome(**flags)
    assert trial.outcome(**flags, stages=2, replicas=2).losses == pytest.approx(alone.losses, rel=1e-5)
    assert trial.outcome(**flags, seed=1).losses != pytest.approx(alone.losses, rel=1e-3)


def test_other_data_keeps_the_class_numbers_of_the_compilation(trial):
    artifact = trial.compile(data=trial.folder / "images")
    (trial.folder / "images/ant").rename(trial.folder / "ant")
    expected = nn.functional.cross_entropy(trial.model(trial.arrays["x"][8:]), trial.arrays["target"][8:])
    assert f"loss {expected:.4f}" in baton("eval", artifact, data=trial.folder / "images").succeeded().output
    (trial.folder / "ant").rename(trial.folder / "images/wasp")
    baton("eval", artifact, data=trial.folder / "images").refused("wasp")


def test_numbered_folders_count_upwards_and_agree_with_a_table(trial):
    images = trial.folder / "images"
    for word, number in zip(WORDS, (2, 9, 10), strict=True):
        (images / word).rename(images / str(number))
    (trial.folder / "labels.csv").write_text(
        "file,label\n" + "".join(f"{file},{file.parent.name}\n" for file in images.glob("*/*"))
    )
    reply = trial.train(data=images, val_data=trial.folder / "labels.csv").succeeded()
    assert "24 samples, and 24 to validate on; 3 classes: '2', '9', '10'" in reply.output
    assert (trial.out / "classes.txt").read_text() == "2\n9\n10\n"
    by_table = read_metrics(trial.out)[3]["val_loss"]
    trial.train(data=images, val_data=images).succeeded()
    assert read_metrics(trial.out)[3]["val_loss"] == pytest.approx(by_table)
    trial.train(data=images, classes_as_text=True, save_every=3).succeeded()
    trial.train(trial.out, data=images, steps=4, resume=True).succeeded()
    assert (trial.out / "classes.txt").read_text() == "10\n2\n9\n"


def test_links_repeat_no_rows_and_nothing_is_left_out_silently(trial):
    images = trial.folder / "images"
    for link, target in (("ant/up", ".."), ("ant/other", "../bee"), ("all", ".")):
        (images / link).symlink_to(target)
    (images / "bee/photo.xmp").touch()
    errors = trial.assert_exact(data=images, quiet=True).errors
    assert all(name in errors for name in ("warning:", "'ant/up'", "'ant/other'", "'all'", "photo.xmp"))


@pytest.mark.parametrize("name", ["bee/photo.heic", "bee/IMG_0001", "stray.png"])
def test_an_image_that_would_be_lost_is_refused_unless_the_run_has_begun_without_it(trial, name):
    flags = {"data": trial.folder / "images", "save_every": 1, "resume": True}
    trial.train(**flags, steps=1).succeeded()
    (trial.folder / "images" / name).touch()
    trial.assert_result(trial.train(trial.out, **flags), trial.eager())
    trial.assert_refused(name, **flags)


def test_a_class_is_the_same_in_each_unicode_form(trial):
    images = trial.folder / "images"
    (images / "ze\u0300bre").mkdir()
    for row in range(16, 20):
        (images / file_of(row)).rename(images / f"ze\u0300bre/{row}.png")
    listed = "".join(f"{file},{file.parent.name.upper()}\n" for file in images.glob("*/*"))
    (trial.folder / "labels.csv").write_text("file,label\n" + listed)
    trial.assert_exact(data=images, val_data=trial.folder / "labels.csv")
    assert (trial.out / "classes.txt").read_text().split() == WORDS
    trial.model.load_state_dict(load_file(trial.out / "weights.safetensors"))
    expected = nn.functional.cross_entropy(trial.model(trial.arrays["x"]), trial.arrays["target"])
    assert read_metrics(trial.out)[3]["val_loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_weights_that_list_no_classes_need_their_order_named(trial):
    images, weights = trial.folder / "images", trial.folder / "own.safetensors"
    for word, number in zip(WORDS, (2, 9, 10), strict=True):
        (images / word).rename(images / str(number))
    save_file(trial.model.state_dict(), weights)
    artifact = trial.compile(data=images)
    baton("eval", artifact, data=images, weights=weights).refused("--classes-as-text", "--classes-by-value")
    for flag, shift in (("classes_by_value", 0), ("classes_as_text", 1)):
        loss = nn.functional.cross_entropy(
            trial.model(trial.arrays["x"]), (trial.arrays["target"] + shift) % 3
        )
        reply = baton("eval", artifact, data=images, weights=weights, **{flag: True})
        assert f"loss {loss:.4f}" in reply.succeeded().output


def test_further_training_keeps_the_classes_and_asks_for_the_normalization(trial):
    images = trial.folder / "images"
    trial.train(data=images, normalize="0.5,0.1").succeeded()
    flags = {"data": images, "init_from": trial.out / "weights.safetensors"}
    (images / "ant").rename(trial.folder / "ant")
    trial.assert_refused("--normalize 0.5,0.1", **flags)
    trial.train(**flags, normalize="0.5,0.1").succeeded()
    assert (trial.out / "classes.txt").read_text().split() == WORDS
    (images / "bee").rename(images / "wasp")
    trial.train(**flags, normalize="0.5,0.1").succeeded()
    assert (trial.out / "classes.txt").read_text().split() == ["wasp", "zèbre"]


def test_splits_and_empty_folders_are_no_classes(trial):
    images = trial.folder / "images"
    (images / "backup").mkdir()
    trial.assert_refused("backup", "empty", data=images)
    (images / "ant").rename(images / "train")
    (images / "bee").rename(images / "val")
    trial.assert_refused(f"--data {images}/train --val-data {images}/val", data=images)


def test_eval_prepares_and_numbers_the_data_as_training_did(trial):
    images = trial.folder / "images"
    trial.train(data=images, normalize="0.5,0.1", save_every=3).succeeded()
    trial.model.load_state_dict(load_file(trial.out / "weights.safetensors"))
    expected = nn.functional.cross_entropy(
        trial.model((trial.arrays["x"][8:] - 0.5) / 0.1), trial.arrays["target"][8:]
    )
    (images / "ant").rename(trial.folder / "ant")
    exported = trial.folder / "exported.safetensors"
    baton("export", trial.out, output=exported).succeeded()
    for weights in (trial.out / "weights.safetensors", exported):
        assert f"loss {expected:.4f}" in trial.call("eval", data=images, weights=weights).succeeded().output
    assert "warning:" in trial.call("eval", data=images, weights=exported, normalize="0,1").succeeded().errors


def test_resuming_refuses_another_experiment(trial):
    images = trial.folder / "images"
    flags = {"data": images, "normalize": "0.5,0.1", "save_every": 3, "resume": True}
    trial.train(**flags).succeeded()
    flags |= {"steps": 6, "out": trial.out}
    for name, value in (
        ("normalize", None),
        ("loss", "nll"),
        ("label_smoothing", 0.1),
        ("random_flip", True),
    ):
        trial.train(**flags | {name: value}).refused("--" + name.replace("_", "-"))
    (images / "ant").rename(images / "wasp")
    trial.train(**flags).refused("the classes", "wasp")
    (images / "wasp").rename(images / "ant")
    noise().save(images / file_of(5))
    trial.train(**flags).refused("--data")


@pytest.mark.parametrize(("name", "part"), [("trainLabels", "train"), ("testLabels", "test")])
def test_images_are_not_taken_from_another_part_with_the_same_names(tmp_path, name, part):
    images = {(each, row): noise() for each in ("train", "test") for row in range(2)}
    for (each, row), image in images.items():
        (tmp_path / each).mkdir(exist_ok=True)
        image.save(tmp_path / each / f"{row}.png")
    (tmp_path / f"{name}.csv").write_text("id,label\n0,0\n1,1\n")
    torch.jit.script(Probe()).save(tmp_path / "probe.pt")
    flags = {"data": tmp_path / f"{name}.csv", "predictions": tmp_path / "seen"}
    baton("eval", tmp_path / "probe.pt", **flags).succeeded()
    expected = [as_tensor(images[part, row]) for row in range(2)]
    assert_within_levels(load_file(tmp_path / "seen")["output_0"], expected, 0)
    (tmp_path / part / "1.png").unlink()
    baton("eval", tmp_path / "probe.pt", **flags).refused("line 3", "missing")


@pytest.mark.parametrize("folders", [("train", "test"), ("images", "masks")])
def test_an_image_in_two_folders_is_refused_where_the_tables_name_does_not_tell(tmp_path, folders):
    for each in folders:
        (tmp_path / each).mkdir()
        noise().save(tmp_path / each / "0.png")
    (tmp_path / "labels.csv").write_text("id,label\n0,0\n")
    baton("sample", data=tmp_path / "labels.csv", output=tmp_path / "seen").refused("'0'", *folders)
    table = (tmp_path / "labels.csv").rename(tmp_path / f"{folders[1]}.csv")
    baton("sample", data=table, output=tmp_path / "seen").succeeded()
    assert_within_levels(
        load_file(tmp_path / "seen")["x"], [as_tensor(Image.open(tmp_path / folders[1] / "0.png"))], 0
    )
