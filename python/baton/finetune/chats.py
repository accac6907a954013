"""Writes a chat with the model's template, checks that nothing is left out, and finds the answers in it."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from baton.error import Error
from baton.finetune.markers import MARKER, MarkedChat, Piece, spellings, unmarked_arguments, without_markers
from baton.finetune.messages import CALLS, Message, forms_of, is_to_learn

OTHER_TEMPLATE = "pass --chat-template FILE with a template that writes it"


class Answer(NamedTuple):
    # The characters to learn.
    spans: list[tuple[int, int]]
    # Whether they hold a token at which generation stops. If not, one is learnt after them.
    stops: bool


class Template:
    """`stops` are the texts of the tokens that end generation. `today` formats the date that it may write."""

    def __init__(self, tokenizer: Any, stops: list[str], today: Callable[[str], str]) -> None:
        self.tokenizer = tokenizer
        self.stop = re.compile("|".join(map(re.escape, stops)) or "(?!)")
        self.variables = tokenizer.special_tokens_map | {"strftime_now": today}
        self.unwritten_function: str | None = None

    def write(self, messages: list[Message], tools: Any, first: int) -> tuple[str, list[Answer]]:
        """The chat's text, and its answers from `messages[first]` on."""
        places = [place for place in range(first, len(messages)) if is_to_learn(messages[place])]
        if not places:
            roles = ", ".join(dict.fromkeys(message["role"] for message in messages[first:])) or "none"
            raise Error(
                f"the chat has no answer to learn from; its roles are {roles}",
                "add a message with the role 'assistant', some content and no weight of 0, or remove the row",
            )
        if places[0] == 0:
            raise Error("the chat starts with an answer", "put a user's or a system message before it")
        errors = []
        for form in forms_of(messages):
            try:
                chat = Rendering(self, form, tools, places)
                return chat.text, [chat.answer(place) for place in places]
            except Error as error:
                errors.append(error)
        raise errors[0]

    def render(self, messages: list[Message], tools: Any, **keywords: bool) -> tuple[str, Any]:
        """Also returns the spans of {% generation %}, if asked to."""
        try:
            source = self.tokenizer.get_chat_template(tools=tools)
            texts, spans = render_jinja_template(
                [messages], tools, None, source, **keywords, **self.variables
            )
        except (TemplateError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise Error(
                f"the chat template refuses the chat: {error}",
                "change the row, or pass another template with --chat-template FILE",
            ) from error
        return texts[0], spans[0] if spans else None


def left_out(piece: Piece, role: str) -> Error:
    remedy = f"{OTHER_TEMPLATE}, or remove it from the row"
    if piece.kind not in ("text", "tool call"):
        remedy = (
            "if it keeps only the last turn's reasoning, make a row of the chat up to each answer, with "
            f'"weight": 0 on the earlier ones; else {OTHER_TEMPLATE}'
        )
    return Error(
        f"the chat template leaves out or changes the {piece.kind} of message {piece.message + 1}, "
        f"of the role '{role}': {piece.text[:40]!r}",
        remedy,
    )


def cannot_tell(why: str) -> Error:
    return Error(
        f"cannot tell where the answers stand in the chat's text, since the template {why}",
        "pass --chat-template FILE with a template that writes each message in one way",
    )


class Rendering:
    """One chat's text. It is rendered whole only twice, so that the time is linear in its turns."""

    def __init__(self, template: Template, messages: list[Message], tools: Any, places: list[int]) -> None:
        self.template, self.messages, self.tools = template, messages, tools
        source = template.tokenizer.get_chat_template(tools=tools)
        has_blocks = bool(re.search(r"{%-?\s*generation\s*-?%}", source))
        self.text, self.blocks = template.render(messages, tools, return_assistant_tokens_mask=has_blocks)
        if any(isinstance(each["content"], list) and repr(each["content"]) in self.text for each in messages):
            raise cannot_tell("writes a list of parts as Python does")
        self.marked, learnt = MarkedChat(), set(places)
        for place, message in enumerate(messages):
            self.marked.add(message, is_learnt=place in learnt)
        text, markers = without_markers(template.render(self.marked.messages, tools)[0])
        self.marker_places = [place for place, _ in markers]
        # A template may write a tool's name again, with its result.
        self.first_of = {number: index for index, (_, number) in reversed(list(enumerate(markers)))}
        self.pieces: dict[int, list[Piece]] = defaultdict(list)
        for piece in self.marked.pieces:
            if self.goes_without_saying(piece):
                continue
            self.check(piece, text)
            self.pieces[piece.message].append(piece)
        if text != self.text:
            raise cannot_tell("rewrites messages")
        self.answers = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        if tools:
            self.check_tools()

    def span_of(self, piece: Piece) -> tuple[int, int]:
        start, end = (self.marker_places[self.first_of[piece.markers[side]]] for side in (0, -1))
        return start, end

    def goes_without_saying(self, piece: Piece) -> bool:
        """A template for one function may write its arguments alone, as long as the data has no other."""
        if not piece.names_function or piece.markers[0] in self.first_of or len(self.tools or ()) > 1:
            return False
        self.template.unwritten_function = self.template.unwritten_function or piece.text
        return piece.text == self.template.unwritten_function

    def check(self, piece: Piece, text: str) -> None:
        if all(number in self.first_of for number in piece.markers):
            written = text[slice(*self.span_of(piece))]
            if (
                len(piece.markers) == 1
                or written.split() == piece.text.split()
                or written in spellings(piece.text)
            ):
                return
        raise left_out(piece, self.messages[piece.message]["role"])

    def check_tools(self) -> None:
        opening = self.messages[: self.answers[0]]
        try:
            without = self.template.render(opening, None, add_generation_prompt=True)
        except Error:
            return
        if without == self.template.render(opening, self.tools, add_generation_prompt=True):
            raise Error(
                "the chat template leaves out the row's 'tools'", f"{OTHER_TEMPLATE}, or remove that field"
            )

    def lead_up_to(self, place: int) -> list[Message]:
        """The chat's opening and the turn before: enough to write what lies around an answer."""
        earlier = bisect_left(self.answers, place)
        messages = self.marked.messages
        return messages[: self.answers[0]] + (messages[self.answers[earlier - 1] : place] if earlier else [])

    def ending_of(self, messages: list[Message], **keywords: bool) -> str:
        """What the template writes after their last marker."""
        return str(MARKER.split(self.template.render(messages, self.tools, **keywords)[0])[-1])

    def length_of_prompt(self, history: list[Message], before: str) -> int:
        """How much of the text between the last marker of `history` and an answer's first is prompt."""
        prompt = self.ending_of(history, add_generation_prompt=True)
        if before.startswith(prompt):
            return len(prompt)
        shared = len(commonprefix([prompt, before]))
        header = prompt[len(commonprefix([prompt, self.ending_of(history)])) :]
        # Some prompts end by opening a thought, which a finished turn does not show. Half a tag is no prompt.
        if shared > len(prompt) - len(header):
            return len(re.sub(r"<[^<>\s]{0,40}\Z", "", before[:shared]))
        # Some templates add to the last question.
        if header and header in before:
            return before.rindex(header) + len(header)
        if self.blocks is None:
            raise cannot_tell("writes the prompt for one differently")
        return len(before)

    def place_of(self, marker: int) -> int:
        """The text's start and end stand before the first marker and after the last."""
        if marker < 0:
            return 0
        return self.marker_places[marker] if marker < len(self.marker_places) else len(self.text)

    def last_marker_before(self, place: int) -> int:
        pieces = next(filter(None, (self.pieces[each] for each in reversed(range(place)))), [])
        return max((self.first_of[number] for piece in pieces for number in piece.markers), default=-1)

    def answer(self, place: int) -> Answer:
        """It starts where the prompt for it ends, and runs through the token that ends its turn."""
        indices = [self.first_of[number] for piece in self.pieces[place] for number in piece.markers]
        if not indices and not any(self.messages[place].get(name) for name in CALLS):
            raise Error(f"message {place + 1} has no text to learn", 'fill it in, or give it "weight": 0')
        earlier = min(indices) - 1 if indices else self.last_marker_before(place)
        last, history = max(indices, default=earlier), self.lead_up_to(place)
        start = self.place_of(earlier)
        start += self.length_of_prompt(history, self.text[start : self.place_of(earlier + 1)])
        end = max(start, self.place_of(last))
        following = self.text[end : self.place_of(last + 1)]
        if stop := self.template.stop.search(following):
            end += stop.end()
        elif indices:
            ending = self.ending_of([*history, self.marked.messages[place]])
            end += len(commonprefix([self.template.stop.split(ending)[0].rstrip(), following]))
        else:
            raise cannot_tell("writes neither the name of a tool call nor a token that ends it")
        answer = Answer([(start, end)], bool(stop))
        if self.blocks is not None:
            answer = self.within_blocks(answer, place)
        self.check_arguments(answer, place)
        return answer

    def within_blocks(self, answer: Answer, place: int) -> Answer:
        """What {% generation %} marks of it, and then the end of its turn."""
        ((start, end),) = answer.spans
        first = bisect_right(self.blocks, start, key=lambda block: block[1])
        blocks = self.blocks[first : bisect_left(self.blocks, end, key=lambda block: block[0])]
        if not blocks:
            return Answer([], stops=True)
        for piece in self.pieces[place]:
            before, after = self.span_of(piece)
            if not any(left <= before and after <= right for left, right in blocks):
                raise Error(
                    f"the chat template writes the {piece.kind} of message {place + 1} "
                    "outside of {% generation %}",
                    "put all of the answer within that block, or remove the block",
                )
        return Answer([*blocks[:-1], (blocks[-1][0], max(blocks[-1][1], end))], answer.stops)

    def check_arguments(self, answer: Answer, place: int) -> None:
        learnt = "".join(self.text[start:end] for start, end in answer.spans)
        calls = [self.messages[place].get(name) for name in CALLS]
        for value in unmarked_arguments(calls) if answer.spans else ():
            if not any(spelling in learnt for spelling in spellings(value)):
                raise left_out(Piece(place, "tool call", str(value), []), "assistant")
