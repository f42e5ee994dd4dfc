"""What all servers share: requests side by side, settings that they refuse, and noticing a cut prompt."""

import json
import re
import threading
import time
import warnings
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from lablib.backends.connection import Connection, ServerError
from lablib.backends.protocol import SETTINGS, Backend, Reply, Request, with_seed
from lablib.backends.stream import FEW_STEPS, Stream
from lablib.background import STOP, stop_if_asked
from lablib.errors import LabWarning, TooLong, require, require_whole
from lablib.models.decoding import check_limit
from lablib.models.model import Messages, open_calls, require_room, variations
from lablib.models.trace import ALTERNATIVES, Trace
from lablib.sampling import GREEDY, Sampler

Options = dict[str, Any]  # settings, in a server's own words

LLAMA, VLLM, OLLAMA, OPENAI, UNKNOWN = "llama-server", "vLLM", "Ollama", "OpenAI", "OpenAI-compatible"
CANARY = "Begin a story with an unusual sentence."  # open enough that two models seldom answer alike
BEGUN = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes"}]
NO_STOP = ["\U0010fffd"]  # no model writes it, and a request's own list takes the place of the server's
MOST_PARALLEL = 32
MOST_ALTERNATIVES = 20
EXTRA_WORDS = 16
SHORT_BYTES = 2000  # any window holds such a prompt, so a server need not count its tokens
ESSENTIAL = ("response_format", "format", "logprobs", "top_logprobs", "num_ctx", "truncate", "shift")
# How servers say that they take no such setting. A value that is out of range is another matter.
NO_SUCH_SETTING = re.compile(
    r"unsupported|(not|n't|no longer) (be )?(support|permit|allow|accept)|unknown|unrecognized|unexpected"
    r"|deprecated|removed|invalid option|only the default",
    re.IGNORECASE,
)
FILTERED = re.compile(r"content.?(management )?(filter|polic)|usage polic|safety reason", re.IGNORECASE)


def prompt_bytes(request: Request) -> int:
    """The size of a request's text. It has fewer tokens than that."""
    return len((request.text + request.begin).encode(errors="replace"))


def ends_a_turn(stop: str, template: str) -> bool:
    """Whether a stop string is one of a template's markers. Any template holds some punctuation."""
    return stop in template and any(map(str.isalnum, stop))


class Alterations(NamedTuple):
    """The parts of a conversation that a server's template drops, and what a Modelfile adds."""

    dropped: list[str]
    stop: list[str]
    system: str
    messages: Messages


class Server(Backend):
    """A subclass speaks one server's protocol, in `_overruling` and `_post`."""

    model: str
    kind: str
    listing: Mapping[str, Any] = {}  # what its list of models says of this one
    may_ignore: Sequence[str] = ()  # settings that it takes, and may not obey
    words: Mapping[str, str] = {}  # what the server calls a setting, where that is not lablib's name
    cuts_in_silence = False  # whether it may drop part of a long prompt, and answer as if it had not
    is_window_assumed = False
    thinks: bool | None = False  # None while the model's thinking could pass for its answer

    def __init__(self, connection: Connection, parallel: int) -> None:
        require_whole("parallel", parallel, 1, MOST_PARALLEL)
        self.connection, self.address, self.parallel = connection, connection.address, parallel
        self.cautions: list[str] = []  # each is given as a warning, once
        self._refused: set[str] = set()

    def _options(self, settings: Mapping[str, Any], max_new_tokens: int, top: int) -> Options:
        """These settings and no others. `top` is how many logprobs to ask for at each step, if any."""
        options = {self.words.get(name, name): value for name, value in settings.items()}
        options[self.words.get("max_tokens", "max_tokens")] = int(max_new_tokens)
        return options | ({"logprobs": True, "top_logprobs": int(top)} if top else {})

    def _overruling(self, options: Options, request: Request) -> Options:
        """The options with all that overrules the server's own defaults, and with the request's schema."""
        raise NotImplementedError

    def _post(self, messages: Messages, stream: Stream) -> None:
        """Make one request with the stream's options, and put all that comes back in the stream."""
        raise NotImplementedError

    def _exchange(self, messages: Messages, options: Options, stops: Sequence[str] = ()) -> Stream:
        stream = Stream(stops, options, time.perf_counter())
        self._post(messages, stream)
        return stream

    def _about(self) -> dict[str, Any]:
        """What Ollama or llama-server says of its model at this moment."""
        if self.kind == OLLAMA:
            return self.connection.page("api/show", {"model": self.model})
        return self.connection.page("props") if self.kind == LLAMA else {}

    def _rendered(self, messages: list[dict[str, Any]], **options: Any) -> str | None:
        body = {"model": self.model, "messages": messages, "stream": False}
        if self.kind == OLLAMA:  # one too old to say writes a token instead
            open_calls(messages)
            body |= {"_debug_render_only": True, "options": {"num_predict": 1} | options}
            return (self.connection.page("api/chat", body).get("_debug_info") or {}).get("rendered_template")
        return self.connection.page("apply-template", body).get("prompt") if self.kind == LLAMA else None

    def rendered(self, prompt: str | Messages | Request) -> str | None:
        """The text that the server's chat template makes of a prompt. llama-server and Ollama will say."""
        return self._rendered(self.messages(with_seed(prompt, GREEDY)))

    @cached_property
    def can_begin(self) -> bool:  # type: ignore[override]
        """Whether a last assistant turn is continued. Some templates close it, and open another."""
        text = self._rendered(BEGUN, num_ctx=self.window)  # Ollama would reload the model for another window
        return not text or text.rstrip().endswith(BEGUN[-1]["content"])

    def own_window(self) -> int | None:
        """The window that applies when a request names none, if the server will say."""
        if self.kind != OLLAMA:
            stated = self._about().get("default_generation_settings", {}).get("n_ctx")
            return stated or self.listing.get("max_model_len")
        self.ask("Hello", 1, {})  # a model has a window only once it is loaded
        # A model that was created anew is listed beside its old self. The one used last comes first.
        loaded = self.connection.page("api/ps").get("models") or ()
        names = self.model, f"{self.model}:latest"
        return next((each.get("context_length") for each in loaded if each.get("name") in names), None)

    def own_defaults(self) -> dict[str, Any]:
        """The settings that the server says it applies when a request names none."""
        about = self._about()
        stated = about.get("default_generation_settings", {}).get("params") or {}
        for name, value in re.findall(r"(?m)^(\w+) +(.+)", about.get("parameters") or ""):  # a Modelfile's
            with suppress(ValueError):
                read = json.loads(value)
                stated[name] = [*stated.get(name, ()), read] if name == "stop" else read
        if self.kind == LLAMA:  # it shows its limit only beside a reply. The grammar ends this one at once
            body = {"model": self.model, "prompt": "a", "grammar": 'root ::= "a"', "stop": ["a"]}
            applied = self.connection.page("completion", body).get("generation_settings") or {}
            stated["num_predict"] = applied.get("n_predict")
        stated["repetition_penalty"] = stated.get("repeat_penalty")
        return {name: value for name, value in stated.items() if value is not None}

    def _doubtful(self, sampler: Sampler) -> list[str]:
        """The settings that this sampler turns on, and that the server may not obey."""
        return [name for name in self.may_ignore if getattr(sampler, name) != getattr(GREEDY, name)]

    def _object_to(self, settings: str) -> None:
        """Refuse doubtful settings if the server is known to ignore them, and else warn of them."""
        raise NotImplementedError

    def messages(self, request: Request) -> list[dict[str, Any]]:
        """What is sent. A last assistant turn is continued, by the servers that can."""
        messages = request.messages
        if request.begin and self.can_begin:
            messages.append({"role": "assistant", "content": request.begin})
        elif request.begin:
            messages[-1]["content"] += f" {request.begin}"
        return messages

    def _at_once(self, requests: Sequence[Request], max_new_tokens: int) -> int:
        return self.parallel

    def _warn(self, message: str) -> None:
        if message not in self.cautions:
            self.cautions.append(message)
            warnings.warn(message, LabWarning, stacklevel=2)

    def check(self, requests: Sequence[Request], sampler: Sampler, max_new_tokens: int) -> None:
        """Refuse what this server cannot do, and warn of what it will do in another way."""
        check_limit(max_new_tokens, sampler)
        require(sampler.custom is None, "A server cannot run a custom filter. Use the transformers back end.")
        for request in requests:
            require(all(request.stop), "A stop string cannot be empty: the reply would end before it began.")
        if self._doubtful(sampler):
            self._object_to(", ".join(self._doubtful(sampler)))
        if any(request.begin for request in requests) and not self.can_begin:
            self._warn(
                f"{self.name} cannot continue a reply that is begun for it, so the beginning goes at the end "
                "of the user's message instead."
            )

    def _alterations(self, requests: Sequence[Request]) -> Alterations:
        """Ask what the server does to these prompts by itself. The first that has a part stands for all."""
        rendered, is_dropped = partial(self._rendered, num_ctx=self.window), dict[str, bool]()
        for messages in map(self.messages, requests):
            untried = {part: turns for part, turns in variations(messages).items() if part not in is_dropped}
            text = rendered(messages) if untried else None
            is_dropped |= {part: bool(text) and rendered(turns) == text for part, turns in untried.items()}
        about = self._about() if self.kind == OLLAMA else {}
        stops = self.own_defaults().get("stop", ()) if about else ()
        system, template = about.get("system", ""), about.get("template", "")
        return Alterations(
            [part for part in is_dropped if is_dropped[part]],
            [stop for stop in stops if not ends_a_turn(stop, template)],
            system if system and system in (rendered(BEGUN[:1]) or system) else "",
            about.get("messages") or (),
        )

    def ask(
        self, prompt: str | Messages | Request, max_new_tokens: int, settings: Mapping[str, Any], top: int = 0
    ) -> Stream:
        """One request as an application would send it: with these settings alone, and nothing checked.

        They are any of SETTINGS, "seed" and "stop". For the others, the server's own defaults apply.
        """
        messages = self.messages(with_seed(prompt, GREEDY))
        return self._exchange(messages, self._options(settings, max_new_tokens, top))

    def _send(
        self, request: Request, sampler: Sampler, limit: int, top: int = 0, stop: bool = True
    ) -> Stream:
        """One request with every setting, even those that are off, less any that the server refuses.

        Without `stop`, the stop strings are not sent, and lablib cuts the reply itself.
        """
        settings = {name: getattr(sampler, name) for name in SETTINGS} | {"seed": request.seed or 0}
        settings |= {"stop": list(request.stop)} if request.stop and stop else {}
        while True:
            wanted = self._overruling(self._options(settings, limit, top), request)
            options = {n: v for n, v in wanted.items() if self._refused.isdisjoint([n, f"{n}={v}"])}
            try:
                return self._exchange(self.messages(request), options, request.stop)
            except ServerError as error:
                said = re.sub("(?<=[a-z])(?=[A-Z])", "_", error.said if error.status in (400, 422) else "")
                named = [word for word in re.findall(r"\w+", said.lower()) if word in options]
                idle = [
                    word for word in named if word in SETTINGS[1:] and options[word] == getattr(GREEDY, word)
                ]
                if named and NO_SUCH_SETTING.search(said) and named[0] not in ESSENTIAL:
                    self._leave_out(named[0])
                elif idle and len(set(named)) <= 2:  # it was sent only to turn it off
                    self._leave_out(f"{idle[0]}={options[idle[0]]}")
                elif said:
                    about = f"{error} The prompt ends in {request.text[-60:]!r}."
                    raise ServerError(about, error.status, error.said) from None
                else:
                    raise

    def _leave_out(self, word: str) -> None:
        self._refused.add(word)
        instead = "it is left out, and the server's own value applies"
        if word == "max_tokens":
            self.words = {**self.words, word: "max_completion_tokens"}
            instead = "the limit is sent as max_completion_tokens"
        elif word == "stop":
            instead = "it is left out, and lablib cuts the reply itself"
        self._warn(f"{self.name} refuses {word}, so {instead}.")

    @property
    def identity(self) -> str:  # type: ignore[override]
        """What the server says of its model, and how that answers today: a name can get new weights."""
        answer = Stream() if self.kind == OPENAI else self._send(Request(CANARY), GREEDY, 16)
        if "temperature" not in answer.sent:
            answer = Stream()  # a random answer would never be the same twice
        about = {**self.listing, **self._about()}
        made = about.get("created") if self.kind == OPENAI else None  # others give the time of asking
        lasting = "meta", "root", "modified_at", "model_path", "chat_template", "default_generation_settings"
        said = made, *map(about.get, lasting), answer.prompt_tokens
        return f"{self.address} {self.model} {self.window} {said} {answer.thinking} {answer.content}"

    def _tokens_read(self, request: Request) -> int:
        """How many tokens of this prompt the server says that it read."""
        stream = self._send(replace(request, stop=(), schema=None), GREEDY, 1)
        if stream.prompt_tokens is None or not (stream.prompt_tokens or self.kind == OLLAMA):
            raise ServerError(f"{self.name} does not say how many tokens it read, so a cut would go unseen.")
        return stream.prompt_tokens

    def _require_uncut(self, request: Request, tokens: int) -> None:
        """A prompt that was read whole gets longer by a token or more for each word that is added to it."""
        messages, long = request.messages, min(1000, self.window // 2 - EXTRA_WORDS)
        # A conversation loses whole turns, the oldest first, and what is left of it may then be short.
        most_tokens = tokens if len(messages) == 1 else prompt_bytes(request)
        if self.cuts_in_silence and (prompt_bytes(request) > 8 * tokens or most_tokens >= long):
            oldest = next((each for each in messages if each["role"] != "system"), messages[0])
            oldest["content"] += " so" * EXTRA_WORDS
            if self._tokens_read(replace(request, message=messages)) - tokens < EXTRA_WORDS // 2:
                raise TooLong(
                    f"{self.name} read only {tokens:,} tokens of the prompt, as its window holds no more. "
                    "Shorten the prompt, or give the server a larger window."
                )

    def count_tokens(self, request: str | Messages | Request) -> int:
        """The prompt's length, by asking for a reply of one token."""
        request = with_seed(request, GREEDY)
        try:
            tokens = self._tokens_read(request)
            self._require_uncut(request, tokens)
        except TooLong:
            return self.window + 1
        return tokens

    def _answer(self, request: Request, sampler: Sampler, limit: int, top: int = 0) -> Stream:
        """The reply, whole. A server acts on a stop string in thinking too, and is then asked again."""
        try:  # A server also holds back text that may become a stop string, and then mixes up the logprobs.
            stream = self._send(request, sampler, limit, top, stop=not (self.thinks or top))
        except ServerError as error:
            if error.status == 400 and FILTERED.search(error.said):  # the other prompts can go on
                return Stream(finish_reason="content_filter")
            raise
        thinking, answer = stream.split()
        was_sent = request.stop and "stop" in stream.sent
        if was_sent and (self.thinks is None or (thinking and not answer.strip())):
            whole = self._send(request, sampler, limit, stop=False)
            if whole.split()[0]:
                self.thinks, stream = True, whole
            elif whole.finish_reason != "length":
                self.thinks = False
        if self.kind == UNKNOWN and stream.new_tokens == limit > 1 and not stream.hit_limit:
            stream.finish_reason = "length"  # some gateways call every end a stop
        if not stream.prompt_tokens:
            if prompt_bytes(request) < SHORT_BYTES and self.kind == UNKNOWN:
                return stream
            stream.prompt_tokens = self._tokens_read(request)
        self._require_uncut(request, stream.prompt_tokens)
        if not self.is_window_assumed:  # an assumed one refuses nothing that the server has read whole
            require_room(self.name, self.window, stream.prompt_tokens, limit)
        return stream

    def _reply(
        self, request: Request, sampler: Sampler, limit: int, stream: Stream, own: Alterations
    ) -> Reply:
        """The stream's reply, with the settings that applied to it."""
        reply = stream.reply(self.name)
        if reply.new_tokens > limit + 1:  # some count the end token, or finish a character
            self._warn(f"{self.name} ignores the limit on new tokens, so its replies may be longer.")
        dropped = [part for part in own.dropped if part in variations(request.messages)]
        doubts = [f"The chat template of {self.name} drops {part} from the prompt." for part in dropped]
        if request.schema and not (reply.hit_limit or reply.note or request.schema.accepts(reply.text)):
            doubts.append(f"{self.name} sent a reply that does not fit the schema. It may ignore some of it.")
        for doubt in doubts:
            self._warn(doubt)
        asked = {name: getattr(sampler, name) for name in SETTINGS} | {"seed": request.seed}
        unsent = [name for name in asked if self.words.get(name, name) not in stream.sent]
        applied = asked | dict.fromkeys(unsent + self._doubtful(sampler))
        if request.begin and not self.can_begin:
            applied["begin"] = "sent at the end of the last message"
        if own.stop and "stop" not in stream.sent:
            applied["server_stop"] = own.stop
        if own.system and request.messages[0]["role"] != "system":
            applied["server_system"] = own.system
        applied |= {"server_messages": own.messages} if own.messages else {}
        return replace(reply, settings=applied, remark=" ".join([*doubts, reply.remark]).strip())

    def as_finished(
        self, requests: Sequence[Request], sampler: Sampler, max_new_tokens: int
    ) -> Generator[tuple[int, Reply], None, None]:
        """Each request's place with its reply, with up to `parallel` requests under way at a time."""
        check_limit(max_new_tokens, sampler)
        requests = [with_seed(request, sampler) for request in requests]
        self.check(requests, sampler, max_new_tokens)
        own = self._alterations(requests)
        given_up = threading.Event()  # the Stop button of the pool's threads
        threads = self._at_once(requests, max_new_tokens)
        pool = ThreadPoolExecutor(threads, initializer=lambda: STOP.set(given_up))
        try:
            futures = [pool.submit(self._answer, request, sampler, max_new_tokens) for request in requests]
            places = {future: place for place, future in enumerate(futures)}
            while places:
                stop_if_asked()
                under_way = islice(places, threads)
                finished = wait(under_way, timeout=0.1, return_when=FIRST_COMPLETED).done
                # A failure comes last, so that no finished reply is lost with it.
                for future in sorted(finished, key=lambda each: each.exception() is not None):
                    place = places.pop(future)
                    yield place, self._reply(requests[place], sampler, max_new_tokens, future.result(), own)
        finally:
            given_up.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def trace(
        self,
        prompt: str | Messages | Request,
        sampler: Sampler = GREEDY,
        max_new_tokens: int = 50,
        top: int = ALTERNATIVES,
    ) -> Trace:
        """One reply, with the `top` likeliest tokens at each step. A server shows no more than those."""
        require_whole("top", top, 2, MOST_ALTERNATIVES)
        request = with_seed(prompt, sampler)
        self.check([request], sampler, max_new_tokens)
        stream = self._answer(request, sampler, max_new_tokens, top)
        reply = self._reply(request, sampler, max_new_tokens, stream, self._alterations([request]))
        if (stream.content and not stream.steps) or any(len(step.top) < 2 for step in stream.steps):
            raise ServerError(f"{self.name} did not send logprobs for the top tokens, so there is no trace.")
        if stream.lacks_steps:
            self._warn(f"{self.name}: {FEW_STEPS}")
        trace = stream.trace(self.name)
        return replace(trace, remark=reply.note or trace.remark)
