"""What counts in an object whose class, or base class, comes from a library. Imports none of them."""

import dataclasses
import re
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from tunarag.fingerprints.origins import is_own, names
from tunarag.inspection import attributes_of, is_model

# Objects that carry no configuration: whole packages, then classes as "package.Class".
_INERT = names(
    """logging loguru structlog threading _thread asyncio _asyncio queue _queue concurrent multiprocessing
    anyio uvloop contextvars _contextvars random _random ssl socket httpx httpcore requests urllib3 aiohttp
    opentelemetry prometheus_client tqdm rich tenacity langsmith _abc weakref _weakrefset
    pydantic_core.PydanticUndefinedType dataclasses._MISSING_TYPE openai.NotGiven openai.Omit
    inspect.Signature builtins.BaseException google.CallableSpec
    itertools.count numpy.Generator numpy.RandomState pydantic._SecretBase tunarag.Secret
    openai.BaseClient anthropic.BaseClient google.Client google.BaseApiClient
    langchain_core.BaseCallbackHandler langchain_core.BaseCallbackManager langchain_core.BaseRateLimiter
    langchain_core.BaseCache langgraph.BaseCheckpointSaver langgraph.BaseCache
    google.BaseSessionService google.InMemoryArtifactService google.InMemoryMemoryService
    google.BaseCredentialService tunarag.Optimizer tunarag.SQLiteStore tunarag.SQLiteCache os._Environ"""
)
# Packages whose plain objects hold their settings, and little else, in their attributes.
_TRANSPARENT = tuple(
    f"{package}."
    for package in names(
        """langchain_core langchain langchain_classic langchain_text_splitters langgraph google.adk tunarag
        ragas pydantic abc builtins types argparse string textwrap collections typing"""
    )
)
_STORES = names("langchain_core.VectorStore langchain_core.BaseRetriever langchain_core.BaseStore")
_MODELS = names("langchain_core.BaseLanguageModel langchain_core.Embeddings google.BaseLlm")
_ONLY = {
    "langgraph.CompiledStateGraph": names(
        "builder config store interrupt_before_nodes interrupt_after_nodes"
    ),
    "langgraph.StateGraph": names(
        "nodes edges branches waiting_edges state_schema input_schema output_schema context_schema"
    ),
    "langgraph.BaseChannel": names("typ operator"),
    "langgraph.InMemoryStore": names("_data index_config"),
    "google.Runner": names("agent app plugin_manager memory_service artifact_service"),
    "pydantic.FieldInfo": names(
        "annotation default default_factory alias title description examples metadata"
    ),
    "jinja2.Template": names("root_render_func blocks"),
    "tiktoken.Encoding": names("name"),
}
_NEVER = {
    "langchain_core.Runnable": names("_repr callbacks callback_manager verbose custom_get_token_ids"),
    "langchain_core.BaseLanguageModel": names("i cache"),  # `i` is a fake model's place in its replies
    "langchain_core.BaseMessage": names("id"),
    "langchain_core.BaseTool": names("_injected_args_keys"),
    "google.BaseAgent": names("parent_agent"),
}
# All that is taken from an object that is otherwise opaque.
_LABELS = names("model model_name collection_name _collection_name index_name table_name namespace")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12}")


class Rule(NamedTuple):
    lineage: frozenset[str]
    inert: bool
    opaque: bool
    external: bool
    """A store whose contents lie outside the process, or out of sight."""
    only: frozenset[str] | None
    never: frozenset[str]


@lru_cache(maxsize=4096)
def rule_for(kind: type) -> Rule:
    bases = [base for base in kind.__mro__[:-1] if not is_own(base)]
    lineage = frozenset(f"{_package(base)}.{base.__name__}" for base in bases)
    inert = not is_own(kind) and bool(_INERT & (lineage | {_package(base) for base in bases}))
    foreign = [base for base in bases if not f"{base.__module__}.".startswith(_TRANSPARENT)]
    only = next((kept for name, kept in _ONLY.items() if name in lineage), None)
    has_fields = is_model(kind) or dataclasses.is_dataclass(kind)
    is_native = not is_own(kind) and kind.__module__ == "builtins"
    opaque = (bool(foreign) or is_native) and not has_fields and only is None
    never = {name for owner, dropped in _NEVER.items() if owner in lineage for name in dropped}
    for base in kind.__mro__:
        never.update(name for name, member in vars(base).items() if isinstance(member, cached_property))
    if is_model(kind) and bases:
        never.update(name for base in bases for name in vars(base).get("__private_attributes__", ()))
    if lineage & _MODELS:
        fields = (name for base in bases for name in vars(base).get("__pydantic_fields__", ()))
        never.update(name for name in fields if name.endswith("client"))
    return Rule(lineage, inert, opaque, bool(foreign and lineage & _STORES), only, frozenset(never))


def settings_of(value: Any) -> dict[str, Any]:
    """The attributes that configure an object, without its lazy caches and clients."""
    kind: type = type(value)
    rule, held = rule_for(kind), attributes_of(value)
    if rule.inert:
        return {}
    if is_model(kind):
        held |= (held.get("__pydantic_extra__") or {}) | (held.get("__pydantic_private__") or {})
    if rule.opaque and not is_own(kind):
        return {name: item for name, item in held.items() if name in _LABELS and type(item) is str}
    if "langchain_core.InMemoryVectorStore" in rule.lineage and "store" in held:
        # The vectors follow from the texts and the embedding model, and a hosted one never repeats them.
        entries = list(held["store"].values())
        held["store"] = [(_chosen_id(entry["id"]), entry["text"], entry["metadata"]) for entry in entries]
    elif "langchain_core.Document" in rule.lineage:
        held["id"] = _chosen_id(held.get("id"))
    return {
        name: item
        for name, item in held.items()
        if not name.startswith("__") and name not in rule.never and (rule.only is None or name in rule.only)
    }


def _chosen_id(identifier: Any) -> Any:
    return None if isinstance(identifier, str) and _RANDOM_ID.fullmatch(identifier) else identifier


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
