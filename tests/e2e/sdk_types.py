"""Checks requests and scripted events, given as JSON on stdin, against the official SDKs' types."""

import collections.abc
import json
import sys
import types
import typing

import anthropic.types
import openai.types.chat
import openai.types.responses
import pydantic
import typing_extensions

TYPES = {
    "/v1/chat/completions": (
        openai.types.chat.completion_create_params.CompletionCreateParamsStreaming,
        openai.types.chat.ChatCompletionChunk,
    ),
    "/v1/responses": (
        openai.types.responses.response_create_params.ResponseCreateParamsStreaming,
        openai.types.responses.ResponseStreamEvent,
    ),
    "/v1/messages": (
        anthropic.types.message_create_params.MessageCreateParamsStreaming,
        anthropic.types.RawMessageStreamEvent,
    ),
}


def matches_type(value, annotation):
    """Unlike pydantic, this rejects unknown keys and checks the items of iterables."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Required):
        return matches_type(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(matches_type(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(matches_type(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(annotation):
        fields = typing.get_type_hints(annotation, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        has_valid_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_valid_keys and all(matches_type(item, fields[name]) for name, item in value.items())
    return origin is None and isinstance(value, annotation)


for exchange in json.load(sys.stdin):
    request, event = TYPES[exchange["path"]]
    assert matches_type(exchange["body"], request), exchange["body"]
    assert not matches_type(exchange["body"] | {"unknown": 1}, request)
    for item in exchange["events"]:
        pydantic.TypeAdapter(event).validate_python(item)
