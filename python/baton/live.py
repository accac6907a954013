"""Keeps the caller's model and optimizer in step with the ranks, at no cost until somebody looks."""

import json
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from baton.access import WatchedState, checksum, claim, is_watched, unwatch, users_of_memory, watch
from baton.data import write_arrays
from baton.error import Error
from baton.meta_device import tensors_of
from baton.optim.user_optimizer import UserOptimizer
from baton.serving import Session
from baton.structure import Structure, structure_of

# By the weight's name, and then by kind. The kind of its elements is `value`.
Pieces = dict[str, dict[str, Tensor]]


@dataclass
class Held:
    """A parameter or a buffer. `checksum` is that of its elements when the caller's code got at them."""

    tensor: Tensor
    names: list[str]
    shape: torch.Size
    is_stale: bool = False
    is_changed: bool = False
    checksum: int | None = None
    has_aliases: bool = False

    def pieces_in(self, pieces: Pieces) -> dict[str, Tensor]:
        """Under any of its names."""
        return {kind: piece for name in self.names for kind, piece in pieces.get(name, {}).items()}


@contextmanager
def unnoticed() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.no_grad():
        yield


def read_pieces(file: Path) -> Pieces:
    pieces: Pieces = defaultdict(dict)
    # safetensors opens no path that is not UTF-8.
    with file.open("rb") as opened:
        for key, tensor in safetensors.torch.load_file(f"/proc/self/fd/{opened.fileno()}").items():
            kind, _, name = key.split(":", 2)
            pieces[name][kind] = tensor
    return pieces


def flat_pieces(pieces: Pieces) -> dict[str, Tensor]:
    return {
        f"{kind}:0:{name}": piece.detach().cpu().contiguous()
        for name, kinds in pieces.items()
        for kind, piece in kinds.items()
    }


class LiveModel:
    """`reach` is called at an access. It lets the ranks come to a pause, and returns them if they run."""

    def __init__(
        self, model: nn.Module, optimizer: UserOptimizer | None, reach: Callable[[], Session | None]
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.reach = reach
        # What is exported beside the model.
        self.functions: list[object] = []
        self.process = os.getpid()
        self.lock = threading.RLock()
        self.held: dict[int, Held] = {}
        self.fetches = 0
        self.state = WatchedState(dict)
        self.state_is_stale = False
        self.state_checksums: dict[int, Any] | None = None
        # The weights that the ranks train, and those whose state they have yet to get.
        self.trained: set[int] = set()
        self.unsent_states: set[int] = set()
        self.resends_states = False
        # The names of the frozen parameters that forward changes.
        self.updated: set[str] = set()
        # The state of frozen weights, where no optimizer object keeps it.
        self.set_aside: Pieces = {}
        # From a checkpoint, whose masters are more precise than a model of half precision.
        self.loaded: Pieces = {}
        # Counts the changes that only another compilation can follow.
        self.revision = 0
        self.adopt()
        claim(held.tensor for held in self.held.values())

    def adopt(self) -> None:
        """Follows the model to the tensors that it has now. One that has replaced another is changed."""
        shapes = {name: held.shape for held in self.held.values() for name in held.names}
        names = defaultdict(list)
        tensors = tensors_of(self.model)
        for name, tensor in tensors.items():
            names[id(tensor)].append(name)
        for key in self.held.keys() - names.keys():
            unwatch(self.held.pop(key).tensor)
        for key in names.keys() - self.held.keys():
            name = names[key][0]
            self.held[key] = Held(
                tensors[name], names[key], shapes.get(name, tensors[name].shape), is_changed=name in shapes
            )

    def structure(self, *, with_modes: bool, with_training: bool = True) -> Structure:
        found = structure_of(
            self.model, self.functions, with_modes=with_modes, with_training=with_training
        ) | {("", "a buffer that is not persistent"): self.revision}
        with unnoticed():
            return found | {
                ("", "the optimizer"): with_training and self.optimizer and self.optimizer.structure()
            }

    def watch(self) -> None:
        with unnoticed():
            fresh = [
                held for held in self.held.values() if held.checksum is None and not is_watched(held.tensor)
            ]
            real = [held.tensor for held in self.held.values() if not held.tensor.is_meta] if fresh else []
            sharers = Counter(tensor.untyped_storage()._cdata for tensor in real)
            for held in fresh:
                held.has_aliases = (
                    not held.tensor.is_meta
                    and users_of_memory(held.tensor) > sharers[held.tensor.untyped_storage()._cdata]
                )
                watch(held.tensor, self.on_access)
            if self.optimizer and self.state_checksums is None and not self.state.reaction:
                if self.optimizer.optimizer.state is not self.state:
                    self.state = self.optimizer.optimizer.state = WatchedState(
                        dict, self.optimizer.optimizer.state
                    )
                self.state.reaction = self.on_state_access
                for tensor in self.optimizer.state_tensors():
                    watch(tensor, lambda *_: self.on_state_access())

    def unwatch(self) -> None:
        """For Baton's own work on the model, whose values may then be stale."""
        for held in self.held.values():
            unwatch(held.tensor, self.on_access)
        self.unwatch_state()

    def unwatch_state(self) -> None:
        self.state.reaction = None
        for state in dict.values(self.state):
            for tensor in state.values():
                unwatch(tensor)

    def close(self) -> None:
        self.unwatch()
        if self.optimizer and self.optimizer.optimizer.state is self.state:
            self.optimizer.optimizer.state = defaultdict(dict, self.state.items())

    def on_access(self, tensor: Tensor, needs_elements: bool) -> None:
        held = self.held[id(tensor)]
        name = held.names[0]
        if needs_elements and tensor.is_meta:
            raise Error(
                f"'{name}' is on the meta device, so only the ranks have its values",
                "save them, and load that file",
            )
        if os.getpid() != self.process:
            if tensor.requires_grad or name in dict(self.model.named_buffers()):
                raise Error(
                    f"a worker process uses '{name}', and its copy is stale",
                    "use the model with num_workers=0",
                )
            return unwatch(tensor)
        with self.lock:
            session = self.reach()
            if needs_elements:
                # Whoever reads two weights is likely to read all.
                self.fetch(session, self.held.values() if self.fetches else [held])
                self.open(held)
        return None

    def open(self, held: Held) -> None:
        unwatch(held.tensor)
        if held.checksum is None:
            held.checksum = checksum(held.tensor)

    def open_aliased(self) -> None:
        """Code may get at these through another tensor, such as one of an earlier state_dict()."""
        if aliased := [held for held in self.held.values() if held.has_aliases and held.checksum is None]:
            self.fetch(self.reach(), aliased)
            for held in aliased:
                self.open(held)

    def on_state_access(self) -> None:
        with self.lock:
            self.fetch(self.reach(), [], state=True)
            self.unwatch_state()
            if self.state_checksums is None:
                self.state_checksums = self.checksums_of_state()

    def checksums_of_state(self) -> dict[int, Any]:
        with unnoticed():
            return {
                id(weight): {
                    key: checksum(value) if isinstance(value, Tensor) else value
                    for key, value in state.items()
                }
                for weight, state in dict.items(self.state)
                if state
            }

    def fetch(self, session: Session | None, wanted: Iterable[Held], *, state: bool = False) -> Pieces:
        stale = [held for held in wanted if held.is_stale and not held.tensor.is_meta]
        state = state and self.state_is_stale
        if session is None or not (stale or state):
            return {}
        file = session.new_file()
        session.ask({"read": [held.names[0] for held in stale], "state": state, "file": str(file)})
        self.fetches += bool(stale)
        with unnoticed():
            pieces = read_pieces(file)
            self.take(pieces, stale, state=state)
        file.unlink()
        return pieces

    def fetch_all(self, session: Session | None) -> None:
        self.fetch(session, self.held.values(), state=self.optimizer is not None)

    def take(self, pieces: Pieces, stale: Iterable[Held], *, state: bool) -> None:
        for held in stale:
            if "value" in (own := held.pieces_in(pieces)) and not held.tensor.is_meta:
                held.tensor.data.copy_(own["value"].view(held.tensor.shape))
            held.is_stale = False
        if state and self.optimizer:
            self.state_is_stale = False
            for held in self.held.values():
                if own := {
                    kind: piece.clone() for kind, piece in held.pieces_in(pieces).items() if kind != "value"
                }:
                    self.optimizer.take(held.tensor, own)

    def load(self, pieces: Pieces) -> None:
        """As if the caller had put a checkpoint into the model and the optimizer."""
        self.unwatch()
        if self.optimizer:
            self.optimizer.optimizer.state.clear()
        found = [held for held in self.held.values() if "value" in held.pieces_in(pieces)]
        with unnoticed():
            self.take(pieces, found, state=True)
        for held in found:
            held.is_changed = True
        self.loaded, self.state_checksums, self.unsent_states = pieces, None, set(self.held)
        self.watch()

    def after_step(self, *, all_are_stale: bool = False) -> None:
        buffers = set(map(id, self.model.buffers()))
        for key, held in self.held.items():
            changes = key in self.trained or key in buffers or held.names[0] in self.updated
            held.is_stale |= (all_are_stale or changes) and not held.is_changed
        self.state_is_stale |= not all_are_stale
        self.fetches = 0

    def note_changes(self) -> None:
        """Compares what the caller has had access to, and watches it again."""
        self.adopt()
        claim((held.tensor for held in self.held.values()), self.on_access)
        with unnoticed():
            for held in self.held.values():
                if held.checksum is not None:
                    held.is_changed |= checksum(held.tensor) != held.checksum
                    held.checksum = None
            if any(held.is_changed for held in self.held.values()):
                transient = {
                    f"{path}.{name}".removeprefix(".")
                    for path, module in self.model.named_modules()
                    for name in module._non_persistent_buffers_set
                }
                self.revision += any(
                    held.is_changed and held.names[0] in transient for held in self.held.values()
                )
            if self.optimizer:
                self.note_changes_of_state(self.optimizer)
        self.watch()

    def note_changes_of_state(self, optimizer: UserOptimizer) -> None:
        # load_state_dict() replaces it.
        if optimizer.optimizer.state is not self.state:
            self.unwatch_state()
            self.unsent_states, self.state_is_stale = set(self.held), False
        elif (before := self.state_checksums) is not None:
            now = self.checksums_of_state()
            self.unsent_states |= {key for key in (*before, *now) if before.get(key) != now.get(key)}
        self.state_checksums = None
        self.revision += bool(self.unsent_states) and not optimizer.has_step_for_its_state()

    def send_changes(self, session: Session, **more: Any) -> None:
        """After `note_changes`. A weight with a new shape has to wait for a new program."""
        pieces: Pieces = defaultdict(dict)
        states = [self.held[key] for key in self.unsent_states & self.trained & self.held.keys()]
        with unnoticed():
            for held in self.held.values():
                if held.is_changed and held.tensor.shape == held.shape:
                    pieces[held.names[0]] |= self.precise(held, {"value": held.tensor})
                # A program without a backward pass has no masters.
                held.is_changed &= bool(self.loaded) and not self.trained
            for held in states:
                own = (
                    self.optimizer.pieces(held.tensor)
                    if self.optimizer
                    else self.set_aside.get(held.names[0], {})
                )
                pieces[held.names[0]] |= self.precise(held, own)
            if self.trained:
                pieces[""], self.loaded = self.loaded.get("", {}), {}
            self.unsent_states -= self.trained
            if not (flat := flat_pieces(pieces)) and not states:
                return
            file = write_arrays(flat, session.new_file())
            digest = json.dumps(sorted((key, checksum(piece)) for key, piece in flat.items()))
        session.ask({"write": str(file), "states": [held.names[0] for held in states], **more}, digest)
        file.unlink()

    def precise(self, held: Held, own: dict[str, Tensor]) -> dict[str, Tensor]:
        loaded = held.pieces_in(self.loaded)

        def is_rounded(kind: str, piece: Tensor) -> bool:
            return kind in loaded and (
                piece.is_meta or loaded[kind].to(held.tensor.dtype).to(piece).equal(piece)
            )

        return {kind: loaded[kind] if is_rounded(kind, piece) else piece for kind, piece in own.items()}

    def trains_now(self) -> set[int]:
        if self.optimizer:
            return {id(weight) for _, weight in self.optimizer.trained()}
        return {id(weight) for weight in self.model.parameters() if weight.requires_grad}

    def before_new_program(self, session: Session | None, *, may_skip_weights: bool = False) -> None:
        """The ranks keep no state of a frozen or skipped weight, and need it back later."""
        frozen = self.trained if may_skip_weights else self.trained - self.trains_now()
        self.state_is_stale |= bool(frozen) and not self.optimizer
        pieces = self.fetch(session, [], state=True) if frozen else {}
        for held in (self.held[key] for key in frozen & self.held.keys() if not self.optimizer):
            if kinds := held.pieces_in(pieces):
                self.set_aside[held.names[0]] = {kind: piece.clone() for kind, piece in kinds.items()}
        self.resends_states = may_skip_weights

    def after_new_program(self) -> None:
        self.unsent_states |= self.trains_now() - (set() if self.resends_states else self.trained)
        self.resends_states = False
        self.trained = self.trains_now()
        for held in self.held.values():
            held.shape = held.tensor.shape
