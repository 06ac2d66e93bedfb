"""Builds a dataset from documents, with a provider that writes the questions."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tunarag.checks import is_integer, is_number, require_integer
from tunarag.datasets.dataset import EvaluationDataset
from tunarag.datasets.example import EvaluationExample, frozen_metadata, required_text
from tunarag.datasets.hashing import plain_hash
from tunarag.domain import UsageRecord
from tunarag.errors import DatasetError
from tunarag.serialization import storable


@dataclass(frozen=True, slots=True)
class SourceDocument:
    """The text is normalised like an example's, and spans count in the normalised text."""

    id: str
    text: str
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", required_text("source document id", self.id))
        object.__setattr__(self, "text", required_text("source document text", self.text))
        object.__setattr__(self, "metadata", frozen_metadata(self.metadata))


@dataclass(frozen=True, slots=True)
class SourceSpan:
    """The characters `text[start:end]`."""

    start: int
    end: int

    def __post_init__(self) -> None:
        if not (is_integer(self.start) and is_integer(self.end)):
            raise TypeError("source span offsets must be integers")
        if not 0 <= self.start < self.end:
            raise ValueError("source span must be a nonempty half-open range")


@dataclass(frozen=True, slots=True)
class SyntheticQA:
    query: str
    answer: str
    source_spans: tuple[SourceSpan, ...] = ()
    confidence: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "query", required_text("synthetic query", self.query))
        object.__setattr__(self, "answer", required_text("synthetic answer", self.answer))
        object.__setattr__(self, "source_spans", tuple(self.source_spans))
        if self.confidence is not None and not (is_number(self.confidence) and 0 <= self.confidence <= 1):
            raise ValueError("synthetic confidence must be between 0 and 1")


@dataclass(frozen=True, slots=True)
class SyntheticGenerationRequest:
    document: SourceDocument
    count: int
    seed: int


@dataclass(frozen=True, slots=True)
class SyntheticGenerationResponse:
    items: tuple[SyntheticQA, ...]
    usage: tuple[UsageRecord, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", tuple(self.items))
        object.__setattr__(self, "usage", tuple(self.usage))


class SyntheticQAProvider(Protocol):
    async def generate(self, request: SyntheticGenerationRequest) -> SyntheticGenerationResponse: ...


@dataclass(frozen=True, slots=True)
class SyntheticDatasetResult:
    dataset: EvaluationDataset
    usage: tuple[UsageRecord, ...]


class SyntheticDatasetBuilder:
    """After a failure, `generate` can be called again: it asks only for the documents that are not done."""

    def __init__(
        self,
        provider: SyntheticQAProvider,
        *,
        samples_per_document: int = 3,
        concurrency: int = 4,
        seed: int = 0,
        generator_version: str = "unspecified",
    ) -> None:
        require_integer("samples_per_document", samples_per_document, at_least=1)
        require_integer("concurrency", concurrency, at_least=1)
        if not is_integer(seed):
            raise TypeError("synthetic generation seed must be an integer")
        self._provider = provider
        self._count = int(samples_per_document)
        self._concurrency = concurrency
        self._seed = int(seed)
        self._version = required_text("generator version", generator_version)
        self._unreturned: dict[SourceDocument, SyntheticGenerationResponse] = {}

    async def generate(self, documents: Iterable[SourceDocument]) -> SyntheticDatasetResult:
        requests = [self._request(document) for document in _checked_documents(documents)]
        generator = self._generator()
        responses = await self._responses(requests)
        examples = [
            self._example(request, position, item, generator)
            for request in requests
            for position, item in enumerate(responses[request.document].items)
        ]
        usage = [record for request in requests for record in responses[request.document].usage]
        return SyntheticDatasetResult(EvaluationDataset(tuple(examples)), tuple(usage))

    def _request(self, document: SourceDocument) -> SyntheticGenerationRequest:
        digest = plain_hash({"seed": self._seed, "document_id": document.id}, "tunarag:synthetic-seed:v1")
        return SyntheticGenerationRequest(document, self._count, int(digest[:16], 16))

    def _generator(self) -> dict[str, Any]:
        kind = type(self._provider)
        generator = {"type": f"{kind.__module__}.{kind.__qualname__}"}
        if hasattr(self._provider, "fingerprint"):
            generator["fingerprint"] = storable(self._provider.fingerprint())
        return generator

    async def _responses(
        self, requests: list[SyntheticGenerationRequest]
    ) -> dict[SourceDocument, SyntheticGenerationResponse]:
        responses, self._unreturned = self._unreturned, {}
        waiting = (request for request in requests if request.document not in responses)
        errors: list[DatasetError] = []

        async def work() -> None:
            # After an error no call starts, but those under way finish: they are already paid for.
            while not errors and (request := next(waiting, None)):
                try:
                    responses[request.document] = await self._ask(request)
                except DatasetError as error:
                    errors.append(error)

        try:
            await asyncio.gather(*(work() for _ in range(min(self._concurrency, len(requests)))))
            if errors:
                raise errors[0]
        except BaseException:
            self._unreturned = responses
            raise
        return responses

    async def _ask(self, request: SyntheticGenerationRequest) -> SyntheticGenerationResponse:
        try:
            response = await self._provider.generate(request)
        except Exception as error:
            cause = type(error).__name__  # its message can hold the document or a credential
            raise _failed(f"synthetic QA provider failed with {cause}", request, cause=cause) from None
        _check_response(response, request)
        return response

    def _example(
        self, request: SyntheticGenerationRequest, position: int, item: SyntheticQA, generator: dict[str, Any]
    ) -> EvaluationExample:
        document = request.document
        identity = [document.id, position, item.query, item.answer]
        return EvaluationExample(
            id=plain_hash(identity, "tunarag:synthetic-example:v1"),
            query=item.query,
            reference_answer=item.answer,
            reference_contexts=tuple(document.text[s.start : s.end] for s in item.source_spans)
            or (document.text,),
            relevant_document_ids=(document.id,),
            tags=("synthetic",),
            metadata={
                "source_document_id": document.id,
                "source_document_metadata": document.metadata,
                "source_spans": [{"start": span.start, "end": span.end} for span in item.source_spans],
                "generator": generator,
                "generator_version": self._version,
                "seed": request.seed,
                "confidence": item.confidence,
                "review_status": "unreviewed",
            },
            synthetic=True,
        )


def _checked_documents(given: Iterable[SourceDocument]) -> list[SourceDocument]:
    documents = list(given)
    if not documents:
        raise DatasetError("synthetic generation requires source documents")
    if not all(isinstance(document, SourceDocument) for document in documents):
        raise TypeError("each document must be a SourceDocument(id, text)")
    if len({document.id for document in documents}) < len(documents):
        raise DatasetError("source document ids must be unique")
    return documents


def _check_response(response: object, request: SyntheticGenerationRequest) -> None:
    if not (
        isinstance(response, SyntheticGenerationResponse)
        and all(isinstance(item, SyntheticQA) for item in response.items)
        and all(isinstance(span, SourceSpan) for item in response.items for span in item.source_spans)
        and all(isinstance(record, UsageRecord) for record in response.usage)
    ):
        raise _failed("synthetic provider returned an invalid response", request)
    if (actual := len(response.items)) != request.count:
        problem = f"synthetic provider returned an unexpected item count ({actual}, not {request.count})"
        raise _failed(problem, request, expected=request.count, actual=actual)
    text = request.document.text
    for span in (span for item in response.items for span in item.source_spans):
        if span.end > len(text):
            raise _failed("synthetic source span exceeds its document", request)
        if not text[span.start : span.end].strip():
            raise _failed("synthetic source span holds no text", request)


def _failed(problem: str, request: SyntheticGenerationRequest, **details: Any) -> DatasetError:
    document_id = request.document.id
    return DatasetError(
        f"{problem}, on document {document_id!r}", details={"document_id": document_id, **details}
    )
