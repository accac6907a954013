"""PyTorch's layers, functions and losses train exactly in micro-batches, with a short last batch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from tests.parity.models import labelled
from tests.parity.trial import TWO, Trial

LINE, IMAGE, VOLUME = (4, 16), (4, 4, 4), (2, 2, 4, 4)


class Around(nn.Module):
    """Puts `middle`, which takes rows of `shape`, between two linear layers."""

    def __init__(self, shape, middle, call=None):
        super().__init__()
        self.shape, self.call = shape, call or (lambda middle, x: middle(x))
        self.front, self.middle, self.head = nn.Linear(12, 64), middle, nn.LazyLinear(10)
        self.eval()(torch.randn(2, 12))
        self.train()

    def forward(self, x):
        return self.head(self.call(self.middle, self.front(x).unflatten(1, self.shape)).flatten(1))


def padded_bag(mode, sparse=False):
    """Some bags hold nothing but padding."""
    return (
        LINE,
        nn.EmbeddingBag(2, 16, mode=mode, padding_idx=-1, sparse=sparse),
        lambda m, x: m(x[:, :2, :2].argmax(2)) * x[:, 0],
    )


def first(middle, x):
    return middle(x)[0]


def twice(middle, x):
    return middle(x, x.flip(1))


def attend_past_padding(middle, x):
    return middle(x, x, x, key_padding_mask=(x[..., 0] > 0) & (torch.arange(4) > 1))[0]


def bag(middle, x):
    return middle(x.argmax(2), per_sample_weights=x[..., 0])


LAYERS = {
    "transformer": lambda: (LINE, nn.Transformer(16, 2, 1, 1, 16, 0.0, batch_first=True), twice),
    "multihead": lambda: (LINE, nn.MultiheadAttention(16, 2, batch_first=True), attend_past_padding),
    "bias_kv": lambda: (
        LINE,
        nn.MultiheadAttention(16, 2, add_bias_kv=True, add_zero_attn=True, batch_first=True),
        attend_past_padding,
    ),
    "projected_lstm": lambda: (LINE, nn.LSTM(16, 8, 2, batch_first=True, proj_size=3), first),
    "two_way_gru": lambda: (LINE, nn.GRU(16, 4, batch_first=True, bidirectional=True), first),
    "lstm_cell": lambda: ((64,), nn.LSTMCell(64, 4), first),
    "bilinear": lambda: (LINE, nn.Bilinear(16, 16, 3), twice),
    "embedding_bag": lambda: (LINE, nn.EmbeddingBag(16, 5, mode="sum"), bag),
    "mean_bag": lambda: (LINE, nn.EmbeddingBag(16, 16), lambda m, x: m(x.argmax(2)) * x[:, 0]),
    "spectral_norm": lambda: (LINE, parametrizations.spectral_norm(nn.Linear(16, 5))),
    "padded_sum_bag": lambda: padded_bag("sum", sparse=True),
    "padded_mean_bag": lambda: padded_bag("mean"),
    "padded_max_bag": lambda: padded_bag("max"),
    "max_bag": lambda: (LINE, nn.EmbeddingBag(16, 16, mode="max"), lambda m, x: m(x.argmax(2)) * x[:, 0]),
    "codebook": lambda: ((64,), nn.Embedding(30, 64), lambda m, x: torch.cdist(x, m.weight) / 4),
    "padded_embedding": lambda: (LINE, nn.Embedding(16, 16, 0), lambda m, x: m(x.argmax(2)) * x),
    "weight_norm": lambda: (LINE, parametrizations.weight_norm(nn.Conv1d(4, 3, 3))),
    "prelu": lambda: (IMAGE, nn.PReLU(4)),
    "group_norm": lambda: (IMAGE, nn.GroupNorm(2, 4)),
    "instance_norm": lambda: (IMAGE, nn.InstanceNorm2d(4, affine=True)),
    "response_norm": lambda: (IMAGE, nn.LocalResponseNorm(3, 0.5)),
    "rms_norm": lambda: (LINE, nn.RMSNorm(16)),
    "conv3d": lambda: (VOLUME, nn.Conv3d(2, 3, 2)),
    "transposed": lambda: (IMAGE, nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2)),
    "circular": lambda: (IMAGE, nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular")),
    "same_padding": lambda: (LINE, nn.Conv1d(4, 2, 4, padding="same", dilation=3)),
}

FUNCTIONS = {
    "pixel_shuffle": (IMAGE, lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2).sin(), 4)),
    "channel_shuffle": (IMAGE, lambda x: F.channel_shuffle(x, 2)),
    "fold": (IMAGE, lambda x: F.fold(F.unfold(x, 2).tanh(), 4, 2)),
    "windows": (LINE, lambda x: x.unfold(2, 4, 2)),
    "bicubic": (IMAGE, lambda x: F.interpolate(x, size=(5, 7), mode="bicubic")),
    "antialias": (IMAGE, lambda x: F.interpolate(x, size=3, mode="bilinear", antialias=True)),
    "trilinear": (VOLUME, lambda x: F.interpolate(x, scale_factor=1.5, mode="trilinear")),
    "grid_sample": (
        IMAGE,
        lambda x: F.grid_sample(
            x, F.affine_grid(x[:, 0, :2, :3], [x.size(0), 4, 3, 3], False), align_corners=False
        ),
    ),
    "padding": (IMAGE, lambda x: F.pad(F.pad(x, (1, 2, 0, 1), "reflect"), (1, 0, 2, 0), "replicate")),
    "pooling": (
        VOLUME,
        lambda x: F.max_pool3d(x, 2) + F.avg_pool3d(x, 2) + F.adaptive_max_pool3d(x, (1, 2, 2)),
    ),
    "adaptive": (IMAGE, lambda x: F.adaptive_avg_pool2d(x, 3) * F.adaptive_max_pool2d(x, 3)),
    "lp_pool": (LINE, lambda x: F.lp_pool1d(x, 2, 2)),
    "activations": (LINE, lambda x: F.mish(x) + F.celu(x) + F.selu(x) + F.softsign(x) + F.logsigmoid(x)),
    "shrinks": (LINE, lambda x: F.softshrink(x) + F.hardshrink(x) + F.tanhshrink(x) + F.threshold(x, 0.1, 2)),
    "glu": (LINE, F.glu),
    "einsum": (LINE, lambda x: torch.einsum("bik,bjk,bjl->bil", x, x, x.tanh()) / 16),
    "scans": (LINE, lambda x: x.cumsum(2) + x.cumprod(1) + x.logcumsumexp(2) + x.cummax(2).values),
    "order": (LINE, lambda x: x.sort(2).values[..., :3] + x.topk(3).values + x.median(2, True).values),
    "kth": (LINE, lambda x: x.kthvalue(3).values + x.amin(2) + x.logsumexp(2) + x.prod(2)),
    "spread": (
        LINE,
        lambda x: x.std(2) + x.var(2, correction=0) + x.norm(1, dim=2) + torch.var_mean(x, 2)[1],
    ),
    "similarity": (
        LINE,
        lambda x: F.cosine_similarity(x, x.roll(1, 1), 2) + F.pairwise_distance(x, x.flip(1)),
    ),
    "cdist": (LINE, lambda x: torch.cdist(x, x.flip(2))),
    "routing": (
        LINE,
        lambda x: torch.zeros_like(x).scatter(2, x.topk(2).indices, x.topk(2).values.softmax(2)),
    ),
    "scatter_add": (LINE, lambda x: x.scatter_add(2, x.argsort(2) // 2, x.tanh())),
    "scatter_reduce": (LINE, lambda x: x.scatter_reduce(2, x.argsort(2) // 2, x.tanh(), "mean")),
    "last_token": (LINE, lambda x: x[torch.arange(x.size(0)), x[..., 0].argmax(1)]),
    "take_along": (LINE, lambda x: x.take_along_dim(x.argmax(1, True), 1)),
    "index_add": (LINE, lambda x: x.index_add(1, torch.tensor([0, 0, 3, 1]), x.sin())),
    "one_hot": (LINE, lambda x: F.one_hot(x.argmax(2), 16) * x),
    "repeats": (LINE, lambda x: x.repeat_interleave(2, 1) + x.tile(1, 2, 1)),
    "copies_of_rows": (LINE, lambda x: x.repeat_interleave(2, 0).sin().unflatten(0, (-1, 2))),
    "diagonals": (IMAGE, lambda x: x.tril() + torch.diag_embed(x.diagonal(0, 2, 3)) + x.rot90(1, (2, 3))),
    "difference": (LINE, lambda x: x.diff()),
    "cross": (LINE, lambda x: torch.linalg.cross(x[..., :3], x[..., 3:6])),
    "solve": (IMAGE, lambda x: torch.linalg.solve(x @ x.mT + torch.eye(4), x)),
    "determinant": (IMAGE, lambda x: torch.linalg.slogdet(x @ x.mT + torch.eye(4))[1]),
    "cholesky": (IMAGE, lambda x: torch.linalg.cholesky(x @ x.mT + torch.eye(4))),
    "inverse": (IMAGE, lambda x: torch.linalg.inv(x @ x.mT + torch.eye(4))),
    "triangular": (IMAGE, lambda x: torch.linalg.solve_triangular(x + 4 * torch.eye(4), x, upper=True)),
    "whole_numbers": (LINE, lambda x: x * (x.argsort(2) // 3 + x.argsort(1) % 3 + x.argsort(2).fmod(2)) / 8),
    "fourier": (LINE, lambda x: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x.tanh()))),
    "rotary": (LINE, lambda x: torch.view_as_real(torch.view_as_complex(x.unflatten(2, (8, 2))) * 1j)),
    "special": (
        LINE,
        lambda x: x.erfc() + (x * x + 1).lgamma() + x.expm1() + x.sinc() + torch.atan2(x, x + 2),
    ),
    "membership": (
        LINE,
        lambda x: x * torch.isin(x.argsort(1), torch.tensor([1, 2])) + x.mode(1, True).values,
    ),
    "quantized": (LINE, lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -8, 7)),
    "eigenvalues": (IMAGE, lambda x: torch.linalg.eigvalsh(x @ x.mT) + torch.linalg.det(x).unsqueeze(2)),
    "straight_through": (LINE, lambda x: x + (x.round() - x).detach()),
    "buckets": (LINE, lambda x: x * torch.bucketize(x.detach(), torch.tensor([-0.5, 0.0, 0.5]))),
}


def signs(y):
    return 2.0 * (y % 2) - 1


def dice(scores, y):
    shares, truth = scores.softmax(1), F.one_hot(y, 10)
    return 1 - (2 * (shares * truth).sum(1) / (shares + truth).sum(1)).mean()


LOSSES = {
    "soft_labels": lambda s, y: F.cross_entropy(s, 0.05 + F.one_hot(y, 10) / 2),
    "kl": lambda s, y: F.kl_div(s.log_softmax(1), 0.05 + F.one_hot(y, 10) / 2, reduction="batchmean"),
    "huber": lambda s, y: F.huber_loss(s[:, 0], y / 5) + F.smooth_l1_loss(s[:, 1], y / 5),
    "poisson": lambda s, y: F.poisson_nll_loss(s[:, 0], y / 1),
    "positive_weight": lambda s, y: F.binary_cross_entropy_with_logits(
        s, F.one_hot(y, 10).float(), pos_weight=torch.arange(10.0)
    ),
    "focal": lambda s, y: (F.cross_entropy(s, y, reduction="none") * (1 - s.softmax(1).amax(1)) ** 2).mean(),
    "multi_margin": F.multi_margin_loss,
    "soft_margin": lambda s, y: F.soft_margin_loss(s[:, 0], signs(y)),
    "multilabel": lambda s, y: F.multilabel_soft_margin_loss(s, F.one_hot(y, 10)),
    "ranking": lambda s, y: F.margin_ranking_loss(s[:, 0], s[:, 1], signs(y), 1),
    "hinge": lambda s, y: F.hinge_embedding_loss(s[:, 0], signs(y)),
    "cosine": lambda s, y: F.cosine_embedding_loss(s[:, :5], s[:, 5:], signs(y)),
    "triplet": lambda s, y: F.triplet_margin_loss(s[:, :3], s[:, 3:6], s[:, 6:9] * y[:, None] / 9),
    "transposed": lambda s, y: F.cross_entropy(
        s.unflatten(1, (2, 5)).mT, torch.stack([y % 5, y // 2], 1), ignore_index=3, label_smoothing=0.1
    ),
    "transposed_unreduced": lambda s, y: F.cross_entropy(
        s.unflatten(1, (2, 5)).mT, torch.stack([y % 5, y // 2], 1), reduction="none"
    )[:, 1].mean(),
    "dice": dice,
}


class Judged(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss, self.layers = loss, nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 10))

    def forward(self, x, y):
        return self.loss(self.layers(x), y)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(tmp_path, name):
    Trial(tmp_path, Around(*LAYERS[name]()), rows=21).assert_exact(**TWO)


@pytest.mark.parametrize("layout", [{"replicas": 2, "shard": "full"}, {"recompute": "full"}])
def test_spectral_norm_iterates_once_a_step(tmp_path, layout):
    trial = Trial(tmp_path, Around(*LAYERS["spectral_norm"]()), form="pt2", rows=17)
    trial.assert_exact(**TWO, **layout, drop_last=True)
    if "replicas" in layout:
        trial.assert_refused("--drop-last", "buffer", **TWO, **layout)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(tmp_path, name):
    # torch.export takes neither for any batch size.
    form = "trace" if name in ("quantized", "take_along") else "pt2"
    Trial(tmp_path, Around(*FUNCTIONS[name]), form=form, rows=21).assert_exact(**TWO)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss(tmp_path, name):
    trial = Trial(tmp_path, Judged(LOSSES[name]), labelled(12, label="y"), pick=lambda loss: loss, rows=21)
    trial.assert_exact(**TWO)
