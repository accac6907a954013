"""Two hosts made of network namespaces, joined by a link of their own. Needs root and iproute2."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from examples.fashion_mnist.train import Classifier
from tests.parity.command import command_line, finish, read_run
from tests.parity.comparison import assert_same_training
from tests.parity.models import IMAGES, Mlp
from tests.parity.trial import TWO, Trial
from tests.parity.waiting import steps_done, wait_until

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def hosts():
    names = [f"baton{os.getpid()}-{host}" for host in range(2)]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {words}")
        yield names


@contextmanager
def launchers(hosts, trial, layout, **flags):
    flags = (
        trial.run_flags | flags | {"nodes": 2, "rendezvous": f"{ADDRESSES[0]}:29500", "out": trial.new_out()}
    )
    artifact, processes = trial.compile(**layout), []
    with ExitStack() as stack:
        for node, host in enumerate(hosts):
            words = ["ip", "netns", "exec", host, *command_line("run", artifact, **flags, node_rank=node)]
            processes.append(
                stack.enter_context(
                    subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
                )
            )
            stack.callback(processes[-1].kill)
        yield processes


def train_on(hosts, trial, **layout):
    with launchers(hosts, trial, layout) as processes:
        for process in processes:
            finish(process).succeeded()
    return read_run(trial.out)


def assert_like_one_process(hosts, trial, **layout):
    assert_same_training(trial.model.state_dict(), trial.eager(), train_on(hosts, trial, **layout))


def test_two_replicas_of_four_stages(hosts, tmp_path):
    assert_like_one_process(
        hosts, Trial(tmp_path, Mlp((784, 500, 250, 100, 50, 25, 10)), IMAGES), stages=4, replicas=2
    )


def test_a_replicated_front_feeds_a_pipeline(hosts, tmp_path):
    trial = Trial(tmp_path, Mlp((784, 300, 100, 30, 10)), IMAGES)
    assert_like_one_process(hosts, trial, split_at="layers.4,layers.6", replicas="2,1,1")


def test_the_demos_model_fully_sharded_in_half_precision(hosts, tmp_path):
    trial = Trial(tmp_path, Classifier(), IMAGES)
    actual = train_on(hosts, trial, stages=2, replicas=2, shard="full", precision="fp16")
    assert actual.losses == pytest.approx(trial.eager(precision="fp16").losses, rel=1e-3)
    # Rounding flips ReLUs and pooling choices, which puts autocast's own update up to 9% from float32's.
    # So the weights are compared with those of one process with the same kernels.
    assert_same_training(trial.model.state_dict(), trial.outcome(precision="fp16"), actual, precision="fp16")


def test_a_cut_link_ends_both_sides(hosts, tmp_path):
    trial = Trial(tmp_path, Mlp())
    with launchers(hosts, trial, TWO, steps=10**9, lr=1e-4, timeout=5) as processes:
        wait_until(lambda: steps_done(trial.out), "a step")
        ip(f"-n {hosts[1]} link set wire down")
        first, second = map(finish, processes)
    assert (first.status, second.status) == (1, 1)
    assert "rank 1" in first.errors
    assert "waiting for rank 1" in first.errors
    assert "rank 0" in second.errors
