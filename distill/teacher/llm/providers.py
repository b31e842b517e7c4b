"""The services that answer a request, each through its own SDK. The SDKs do the retries."""

import functools
import os
from collections.abc import Callable
from threading import Lock
from types import ModuleType
from typing import Any, Literal, NamedTuple

import pydantic

from distill.settings import Settings
from distill.teacher.demonstration import Usage
from distill.teacher.names import one_line
from nlrl.experiment.errors import UserError

Ending = Literal["finished", "cut off", "refused", "out of context"]

_ENDINGS: dict[str, Ending] = {
    "max_tokens": "cut off",
    "length": "cut off",
    "refusal": "refused",
    "content_filter": "refused",
    "model_context_window_exceeded": "out of context",
}
_NO_KEY = "no-key"  # The SDKs insist on one, even for a local server.
_LETTERS_PER_TOKEN = 2  # Errs high, as the budget rests on it where a server reports no usage.


class Request(NamedTuple):
    system: str
    prompt: str
    schema: dict[str, Any]


class Reply(pydantic.BaseModel, frozen=True):
    text: str
    ending: Ending = "finished"
    usage: Usage


Model = Callable[[Request], Reply]
"""Anything that answers. It is called from several threads, and raises `UserError` if it cannot."""


class _Provider:
    """A `Model`. A subclass sets `sdk` and `client`, and sends the request."""

    sdk: ModuleType
    client: Any

    def __init__(self, settings: Settings) -> None:
        self.settings, self._key = settings, _read_key(settings)
        self.options: dict[str, Any] = {
            "api_key": self._key,
            "base_url": settings.base_url,
            "max_retries": settings.retries,
        }

    def send(self, request: Request) -> tuple[str, Ending, Usage | None]:
        raise NotImplementedError

    def __call__(self, request: Request) -> Reply:
        try:
            text, ending, usage = self.send(request)
            text = text.encode(errors="replace").decode()
        except self.sdk.APIStatusError as error:
            raise self._stop(self._explain(error.status_code, error.message)) from None
        except self.sdk.APIConnectionError:
            raise self._stop(
                "does not answer. Is the server running, and --base-url right?"
            ) from None
        except (AttributeError, IndexError, TypeError, ValueError):  # The SDKs check no replies.
            api = self.settings.teacher
            raise self._stop(f"does not answer as the {api} API does. Check --base-url.") from None
        return Reply(text=text, ending=ending, usage=usage or _estimate_usage(request, text))

    def _explain(self, status: int, message: str) -> str:
        settings, said = self.settings, one_line(message.replace(self._key, "[key]"))[:300]
        if status == 401:  # Its message may quote the key in part.
            return f"refused the key. Check {settings.key_variable}."
        if status == 404:
            return f"knows no model {settings.model_name!r}. Check --model, and any --base-url."
        if status == 429:
            return f"holds to a rate limit or quota. Wait, or lower --concurrency. ({said})"
        return f"{'is out of order' if status >= 500 else 'refused the request'}. ({said})"

    def _stop(self, cause: str) -> UserError:
        address = self.client.base_url.netloc.decode()
        return UserError(f"{address} {cause}\nReplies so far are saved: the same command resumes.")


class _Anthropic(_Provider):
    def __init__(self, settings: Settings) -> None:
        import anthropic

        super().__init__(settings)
        self.sdk, self.client = anthropic, anthropic.Anthropic(**self.options)

    def send(self, request: Request) -> tuple[str, Ending, Usage | None]:
        system = {"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}
        schema = self.sdk.transform_schema(request.schema)
        message = self.client.messages.create(
            model=self.settings.model_name,
            max_tokens=self.settings.max_reply_tokens,
            system=[system],
            messages=[{"role": "user", "content": request.prompt}],
            output_config={"format": {"type": "json_schema", "schema": schema}},
        )
        text = "".join(block.text for block in message.content if block.type == "text")
        ending, used = _ENDINGS.get(message.stop_reason, "finished"), message.usage
        if used is None:
            return text, ending, None
        cached = used.cache_read_input_tokens or 0
        sent = used.input_tokens + (used.cache_creation_input_tokens or 0) + cached
        return text, ending, _usage(sent, used.output_tokens, cached)


class _OpenAI(_Provider):
    """It caches by itself the start that requests have in common, which is the system prompt."""

    def __init__(self, settings: Settings) -> None:
        import openai

        super().__init__(settings)
        self.sdk, self.client = openai, openai.OpenAI(**self.options)

    def send(self, request: Request) -> tuple[str, Ending, Usage | None]:
        schema = {"name": "reply", "strict": True, "schema": request.schema}
        completion = self.client.chat.completions.create(
            model=self.settings.model_name,
            max_completion_tokens=self.settings.max_reply_tokens,
            messages=[
                {"role": "system", "content": request.system},
                {"role": "user", "content": request.prompt},
            ],
            response_format={"type": "json_schema", "json_schema": schema},
        )
        choice, used = completion.choices[0], completion.usage
        text, refusal = choice.message.content or "", choice.message.refusal
        ending = "refused" if refusal else _ENDINGS.get(choice.finish_reason, "finished")
        if not (used and used.prompt_tokens and used.completion_tokens is not None):
            return refusal or text, ending, None
        cached = getattr(used.prompt_tokens_details, "cached_tokens", None) or 0
        return refusal or text, ending, _usage(used.prompt_tokens, used.completion_tokens, cached)


PROVIDERS: dict[str, Callable[[Settings], Model]] = {"anthropic": _Anthropic, "openai": _OpenAI}


def connect(settings: Settings) -> Model:
    """The model of `settings`. It needs no key, SDK or network until it is first called."""
    if settings.teacher not in PROVIDERS:
        raise UserError(f"The teacher must be {' or '.join(PROVIDERS)}, not {settings.teacher}.")
    provider, lock = functools.cache(lambda: PROVIDERS[settings.teacher](settings)), Lock()

    def ask(request: Request) -> Reply:
        with lock:
            model = provider()
        return model(request)

    return ask


def _read_key(settings: Settings) -> str:
    key = os.environ.get(settings.key_variable, "").strip()
    if not key and not settings.base_url:
        raise UserError(f"Set {settings.key_variable}, or give the --base-url of a local server.")
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{settings.key_variable} holds letters that no key has. Copy it again.")
    return key or _NO_KEY


def _usage(sent: int, written: int, cached: int = 0) -> Usage:
    return Usage(calls=1, input_tokens=sent, cached_tokens=cached, output_tokens=written)


def _estimate_usage(request: Request, text: str) -> Usage:
    sent = len(request.system) + len(request.prompt)
    return _usage(sent // _LETTERS_PER_TOKEN, len(text) // _LETTERS_PER_TOKEN)
