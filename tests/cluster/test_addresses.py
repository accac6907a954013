"""A run listens on the address that it is given, and on no other. All addresses here are loopback ones."""

import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.cluster.launching import free_port
from tests.parity.command import baton, started
from tests.parity.trial import TWO
from tests.parity.waiting import steps_done, wait_until

# The resolver reads this as 127.0.1.1, so it does for a host's own name under Debian.
NAME = "127.257"


def listening(processes):
    launchers = [psutil.Process(each.pid) for each in processes]
    family = [*launchers, *(child for each in launchers for child in each.children())]
    return {
        line.laddr.ip
        for each in family
        for line in each.net_connections()
        if line.status == psutil.CONN_LISTEN
    }


def endless(trial):
    return trial.run_flags | {"steps": 10**9, "lr": 1e-4, "transport": "gloo", "out": trial.new_out()}


@pytest.mark.parametrize("host", ["127.0.0.2", "0x7f.0.0.2"])
def test_two_launchers(trial, host):
    artifact, flags = trial.compile(**TWO), endless(trial) | {"rendezvous": f"{host}:{free_port()}"}
    with ExitStack() as stack:
        hosts = [
            stack.enter_context(started("run", artifact, **flags, nodes=2, node_rank=n)) for n in range(2)
        ]
        wait_until(lambda: steps_done(trial.out), "a step")
        assert listening(hosts) == {socket.gethostbyname(host)}


def test_slurm_finds_the_address_towards_another_host(trial, monkeypatch):
    artifact, flags = trial.compile(**TWO), endless(trial)
    step = {"STEP_NODELIST": f"{NAME},127.0.0.3", "STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "2"}
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            for name, value in (step | {"PROCID": rank}).items():
                monkeypatch.setenv(f"SLURM_{name}", value)
            ranks.append(stack.enter_context(started("run", artifact, **flags)))
        wait_until(lambda: steps_done(trial.out), "a step")
        assert listening(ranks) == {"127.0.0.1"}


def test_a_name_that_other_hosts_cannot_reach_is_refused(trial, monkeypatch):
    artifact = trial.compile(**TWO)
    for name, value in {"RANK": "0", "SIZE": "2", "LOCAL_SIZE": "1"}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
    reply = baton("run", artifact, **endless(trial), rendezvous=f"{NAME}:{free_port()}")
    reply.refused("127.0.1.1", "numeric address")
