"""A loaded model with its tokenizer, and the small questions that lessons ask of it."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lablib.background import ONE_PASS_AT_A_TIME, stop_if_asked
from lablib.errors import BadInput, LabError, TooLong, is_whole, require
from lablib.models.text import BROKEN, TextStream, as_bytes

Prompt = str | Sequence[int]
Messages = Sequence[Mapping[str, Any]]


def _as_data(value: Any) -> dict[str, Any]:
    """A history may hold the objects that a client gave back."""
    if not (isinstance(value, Mapping) or hasattr(value, "model_dump")):
        raise TypeError(f"it is a {type(value).__name__}")
    return dict(value) if isinstance(value, Mapping) else value.model_dump(exclude_none=True)


def as_messages(prompt: str | Messages) -> list[dict[str, Any]]:
    """A conversation as a new list of messages, each with a role and a text. A text is one user's message."""
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    form = 'A prompt is a text, or a list such as [{"role": "user", "content": "Hello"}].'
    try:
        messages = json.loads(json.dumps(given, ensure_ascii=False, default=_as_data).encode())
    except (TypeError, ValueError) as error:
        raise BadInput(f"The prompt holds something that is no plain text or data: {error}.") from None
    require(isinstance(messages, list) and all(isinstance(each, dict) for each in messages), form)
    for number, message in enumerate(messages, 1):
        require(isinstance(message.get("role"), str), f"Message {number} has no role. {form}")
        match message.get("content"):
            case None if message.get("tool_calls"):
                message["content"] = ""
            case [*parts] if all(isinstance(each, dict) and each.get("type") == "text" for each in parts):
                message["content"] = "\n".join(str(each.get("text", "")) for each in parts)
        require(isinstance(message.get("content"), str), f"Message {number} needs a text as its content.")
    require(
        any(message["content"].strip() for message in messages),
        "The prompt is empty. Write a few words for the model to answer.",
    )
    return messages


def open_calls(messages: list[dict[str, Any]]) -> None:
    """Make the tool calls' arguments data, in place. OpenAI's API alone has those as text."""
    calls = [call.get("function", call) for each in messages for call in each.get("tool_calls") or ()]
    for call in calls:
        with suppress(KeyError, TypeError, ValueError):
            call["arguments"] = json.loads(call["arguments"])


def variations(messages: Messages) -> dict[str, list[dict[str, Any]]]:
    """For each part that a template may ignore, the conversation with that part changed."""
    changed = {}
    if any(each.get("tool_calls") for each in messages):
        changed["tool calls"] = [{k: v for k, v in each.items() if k != "tool_calls"} for each in messages]
    for role in sorted({each["role"] for each in messages} - {"user", "assistant"}):
        turns = [{**each, "content": each["content"] + "?" * (each["role"] == role)} for each in messages]
        changed[f"the role {role!r}"] = turns
    return changed


def require_room(name: str, window: int, prompt_tokens: int, new_tokens: int) -> None:
    """Raise TooLong unless a prompt and the longest reply fit in this model's window together."""
    if prompt_tokens + new_tokens > window:
        reply = f", and the reply may take {new_tokens:,} more" if new_tokens else ""
        raise TooLong(
            f"The prompt has {prompt_tokens:,} tokens{reply}, but {name} has a window of {window:,}. "
            f"Shorten the prompt{' or ask for fewer new tokens' if new_tokens else ''}."
        )


class ChatPrompt(str):
    """Text from a chat template. It already holds every special token that the model expects."""

    def __add__(self, more: str) -> "ChatPrompt":
        return ChatPrompt(str(self) + more)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A tokenizer, which turns text into token ids, and a network, which scores the next token."""

    name: str
    network: Any  # transformers' own model
    tokenizer: Any
    _pieces: dict[int, str] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        size = self.network.num_parameters() / 1e6
        dtype = str(self.network.dtype).removeprefix("torch.")
        return f"{self.name}: {size:,.0f} million parameters, {dtype} on {self.network.device}"

    @property
    def window(self) -> int:
        """The most tokens that the model can hold, prompt and reply together."""
        config = self.network.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 0)
        return stated if stated > 0 else self.tokenizer.model_max_length

    @property
    def eos_ids(self) -> list[int]:
        """The tokens with which the model ends a text."""
        ids = self.network.generation_config.eos_token_id
        return [ids] if isinstance(ids, int) else list(ids or [])

    def encode(self, text: str) -> list[int]:
        """The tokens of exactly this text, with nothing added."""
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of these tokens."""
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    @cached_property
    def _any_word(self) -> list[int]:
        return self.encode("a")

    def piece(self, token: int) -> str:
        """One token's text, as it reads in the middle of a text. Part of a character shows as bytes."""
        token = int(token)
        if token not in self._pieces:
            stream = TextStream(self.tokenizer, before=self._any_word)
            text = stream.add(token) + stream.rest()
            if BROKEN in text:
                text = as_bytes(self.tokenizer.convert_ids_to_tokens(token)) or text
            self._pieces[token] = text
        return self._pieces[token]

    def pieces(self, text: Prompt) -> list[str]:
        """One string for each token, which join to the text. A character goes to the token that ends it."""
        ids = self.encode(text) if isinstance(text, str) else text
        stream = TextStream(self.tokenizer)
        pieces = [stream.add(token) for token in ids]
        if pieces:
            pieces[-1] += stream.rest()
        # A tokenizer that puts a space before every text cannot tell whether the text had one.
        if isinstance(text, str) and pieces and " " + "".join(pieces) == text:
            pieces[0] = " " + pieces[0]
        return pieces

    def chat(
        self,
        messages: str | Messages,
        begin: str = "",
        think: bool = False,
        tools: Sequence[Mapping[str, Any] | Callable[..., Any]] | None = None,
    ) -> str:
        """The prompt that stands for a conversation, or for one question.

        `begin` starts the reply. `think` lets a model think before it answers, if its template has a switch.
        Each of `tools` is a JSON schema as OpenAI's API takes it, or a function with types and a docstring.
        """
        require(self.tokenizer.chat_template, f"{self.name} is not a chat model. Give it plain text instead.")
        require(not (callable(tools) or isinstance(tools, Mapping)), "tools is a list, even of one tool.")
        conversation = as_messages(messages)
        open_calls(conversation)
        offered = list(tools or ()) or None

        def rendered(turns: Messages, offered: list[Any] | None) -> str:
            try:
                return self.tokenizer.apply_chat_template(
                    turns, offered, tokenize=False, add_generation_prompt=True, enable_thinking=think
                )
            except Exception as error:  # a template raises what it likes, and so does reading a function
                raise BadInput(f"The chat template of {self.name} cannot write this: {error}") from error

        # A template ignores a part if the prompt stays the same when that part changes.
        changed: dict[str, tuple[Messages, Any]] = {"tools": (conversation, None)} if tools else {}
        changed |= {part: (turns, offered) for part, turns in variations(conversation).items()}
        text, ignored = rendered(conversation, offered), []
        for part, arguments in changed.items():
            with suppress(BadInput):
                ignored += [part] if rendered(*arguments) == text else []
        advice = "Put that in the text of a message that it keeps."
        require(not ignored, f"The chat template of {self.name} ignores {', '.join(ignored)}. {advice}")
        return ChatPrompt(text + begin)

    def prompt_ids(self, prompt: Prompt, new_tokens: int = 0) -> list[int]:
        """A prompt's tokens, after checking that it leaves room for `new_tokens` more."""
        if isinstance(prompt, str) and prompt:
            # Some tokenizers put a start token before plain text. A chat template decides that for itself.
            has_start = self.tokenizer.bos_token and prompt.startswith(self.tokenizer.bos_token)
            is_plain = not (has_start or isinstance(prompt, ChatPrompt))
            prompt = self.tokenizer.encode(prompt, add_special_tokens=is_plain, verbose=False)
        require(len(prompt), "The prompt is empty. Write a few words for the model to continue.")
        require(not isinstance(prompt[0], Mapping), "For a conversation, give model.chat(messages).")
        require_room(self.name, self.window, len(prompt), new_tokens)
        ids = [int(token) for token in prompt]
        known = getattr(self.network.get_input_embeddings(), "num_embeddings", max(ids) + 1)
        require(
            min(ids) >= 0 and max(ids) < known, f"{self.name} has token ids from 0 to {known - 1:,} only."
        )
        return ids

    def takes(self, argument: str) -> bool:
        """Whether the network has an argument of this name. Families of models differ."""
        return argument in inspect.signature(self.network.forward).parameters

    def checked(self, logits: Tensor) -> Tensor:
        """(..., vocabulary) logits as float32 on the CPU, so that a seed draws alike on every device."""
        stop_if_asked()
        logits = logits.float().cpu()
        if not logits.amax(dim=-1).isfinite().all():
            raise LabError(
                f"{self.name} gave NaN or infinite logits, so no token can be chosen. "
                "Its weights may be damaged, or they may overflow in float16: load it in float32."
            )
        return logits

    def _run(self, prompt: Prompt, **options: Any) -> Any:
        ids = torch.tensor([self.prompt_ids(prompt)], device=self.network.device)
        with ONE_PASS_AT_A_TIME:
            return self.network(ids, use_cache=False, **options)

    def logits(self, prompt: Prompt, last: int | None = None) -> Tensor:
        """(tokens, vocabulary): row i scores the token that comes after token i. Or only the `last` rows."""
        require(last is None or (is_whole(last) and last >= 1), f"last must be at least 1, not {last}.")
        only_those = {"logits_to_keep": last} if last and self.takes("logits_to_keep") else {}
        return self.checked(self._run(prompt, **only_those).logits[0, -(last or 0) :])

    def next_logits(self, prompt: Prompt) -> Tensor:
        """(vocabulary,): the scores for the token after the prompt."""
        return self.logits(prompt, last=1)[0]

    def attention(self, prompt: Prompt) -> Tensor:
        """(layers, heads, tokens, tokens): how much each token (row) draws on each other one (column)."""
        with ONE_PASS_AT_A_TIME:
            usual = self.network.config._attn_implementation
            self.network.set_attn_implementation("eager")  # the fast kernels never form these weights
            try:
                layers = getattr(self._run(prompt, output_attentions=True), "attentions", None) or ()
            finally:
                self.network.set_attn_implementation(usual)
        weights = [layer for layer in layers if layer is not None]
        require(weights, f"{self.name} has no attention weights to show.")
        return torch.cat(weights).float().cpu()
