"""Stand-ins for paid models, built on the frameworks' real base classes.

    FakeChatModel(reply="Paris", input_tokens=40, output_tokens=5)
    FakeAdkModel(reply=lambda prompt: prompt.upper(), thought_tokens=80)

`reply` is a text, or a function of the last message's text, which may raise. A token count of None is not
reported. `prompts` lists the calls made. With PRICES, a default call costs $0.00012.
"""

import asyncio
import time
from functools import cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import BaseModel, PrivateAttr

from tunarag.pricing import Price

MODEL = "fake-model"
PRICES = {MODEL: Price(input=2, output=8, cached_input=0.5)}


class _Scripted(BaseModel):
    model: str = MODEL
    reply: Any = "answer"
    input_tokens: int | None = 40
    output_tokens: int | None = 5
    cached_tokens: int = 0
    delay: float = 0.0
    _prompts: list = PrivateAttr(default_factory=list)

    @property
    def prompts(self):
        return self._prompts

    def _answer(self, prompt):
        self._prompts.append(prompt)
        return self.reply(prompt) if callable(self.reply) else self.reply


class FakeChatModel(_Scripted, BaseChatModel):
    @property
    def _llm_type(self):
        return "fake"

    def _reported(self):
        fields = {"response_metadata": {"model_name": self.model}}
        if self.input_tokens is not None:
            fields["usage_metadata"] = {
                "input_tokens": self.input_tokens,
                "output_tokens": self.output_tokens,
                "total_tokens": self.input_tokens + self.output_tokens,
                "input_token_details": {"cache_read": self.cached_tokens},
            }
        return fields

    def _result(self, messages):
        message = AIMessage(self._answer(messages[-1].text), **self._reported())
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        time.sleep(self.delay)
        return self._result(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(self.delay)
        return self._result(messages)

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        time.sleep(self.delay)
        yield ChatGenerationChunk(message=AIMessageChunk(self._answer(messages[-1].text)))
        yield ChatGenerationChunk(message=AIMessageChunk("", **self._reported()))


@cache
def _adk_model_class():
    from google.adk.models import BaseLlm, LlmResponse
    from google.genai import types

    class FakeAdkModel(_Scripted, BaseLlm):
        """With `tool`, it first calls that tool with `tool_args`, then replies to the tool's result."""

        thought_tokens: int = 0
        tool: str | None = None
        tool_args: Any = None

        async def generate_content_async(self, llm_request, stream=False):
            await asyncio.sleep(self.delay)
            last = llm_request.contents[-1].parts[-1]
            if self.tool and not last.function_response:
                self._prompts.append(last.text)
                parts = [types.Part.from_function_call(name=self.tool, args=self.tool_args or {})]
            else:
                prompt = str(last.function_response.response) if last.function_response else last.text
                parts = [types.Part(text=self._answer(prompt))]
            if self.thought_tokens:
                parts.insert(0, types.Part(text="let me think", thought=True))
            usage = types.GenerateContentResponseUsageMetadata(
                prompt_token_count=self.input_tokens,
                candidates_token_count=self.output_tokens,
                thoughts_token_count=self.thought_tokens,
                cached_content_token_count=self.cached_tokens,
            )
            yield LlmResponse(
                content=types.Content(role="model", parts=parts),
                usage_metadata=None if self.input_tokens is None else usage,
                model_version=self.model,
            )

    return FakeAdkModel


def __getattr__(name):
    # ADK takes seconds to import, which the tests that need only LangChain should not pay.
    if name == "FakeAdkModel":
        return _adk_model_class()
    raise AttributeError(name)
