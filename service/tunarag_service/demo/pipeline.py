"""A retrieval pipeline with no model: split, rank with BM25, and quote the sentences that fit best."""

import logging
import math
import re
from collections import Counter
from functools import lru_cache
from typing import Any

import bm25s
from bm25s.stopwords import STOPWORDS_EN_PLUS
from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_text_splitters import RecursiveCharacterTextSplitter

from tunarag import Candidate
from tunarag_service.demo.corpus import documents

# bm25s sets its own logger to DEBUG, which would put a line in the server's log for every index.
logging.getLogger("bm25s").setLevel(logging.NOTSET)

SEPARATORS = {"paragraphs": ["\n\n", ". ", " "], "words": [" "]}

_WORD = re.compile(r"\w+")
_SUFFIX = re.compile(r"(?<=[a-z]{3})(?:ions?|ing|ed|es|ly|e|(?<!s)s)$")
_SENTENCE_BREAK = re.compile(r"(?<=[.?!])\s+(?=[A-Z\"(])|\n\n")
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)


class Index:
    def __init__(self, chunks: tuple[Document, ...], stemming: bool, drop_stopwords: bool) -> None:
        self._chunks = chunks
        self._stemming = stemming
        self._ignored = _STOPWORDS if drop_stopwords else frozenset()
        terms = [self._terms(chunk.page_content) for chunk in chunks]
        self._bm25 = bm25s.BM25()
        self._bm25.index(terms, show_progress=False)
        counts = Counter(term for chunk in terms for term in set(chunk))
        self._rarity = {term: math.log(len(chunks) / count) for term, count in counts.items()}

    def search(self, question: str, top_k: int) -> list[Document]:
        terms = [term for term in self._terms(question) if term in self._rarity]
        if not terms:
            return []
        scores = self._bm25.get_scores(terms)
        best = (-scores).argsort(kind="stable")[:top_k]
        return [self._chunks[position] for position in best if scores[position] > 0]

    def quote(self, question: str, chunks: list[Document], sentences: int) -> str:
        """The sentences that share the most, and the rarest, words with the question."""
        asked = set(self._terms(question))

        def fit(sentence: str) -> float:
            return math.fsum(self._rarity.get(term, 0) for term in asked.intersection(self._terms(sentence)))

        found = dict.fromkeys(part for chunk in chunks for part in _SENTENCE_BREAK.split(chunk.page_content))
        return " ".join(sorted(found, key=fit, reverse=True)[:sentences])

    def _terms(self, text: str) -> list[str]:
        words = [word for word in _WORD.findall(text.lower()) if word not in self._ignored]
        return list(map(_stem, words)) if self._stemming else words


def build_pipeline(candidate: Candidate) -> Runnable[dict[str, str], dict[str, Any]]:
    settings = candidate.parameters
    chunking = settings["split_on"], settings["chunk_size"], settings["overlap"]
    index = _index(*chunking, settings["stemming"], settings["drop_stopwords"])

    def answer(inputs: dict[str, str]) -> dict[str, Any]:
        chunks = index.search(inputs["question"], settings["top_k"])
        return {"answer": index.quote(inputs["question"], chunks, settings["sentences"]), "documents": chunks}

    return RunnableLambda(answer)


@lru_cache(maxsize=32)
def _index(split_on: str, size: int, overlap: float, stemming: bool, drop_stopwords: bool) -> Index:
    return Index(_chunks(split_on, size, overlap), stemming, drop_stopwords)


@lru_cache(maxsize=32)
def _chunks(split_on: str, size: int, overlap: float) -> tuple[Document, ...]:
    splitter = RecursiveCharacterTextSplitter(
        SEPARATORS[split_on], keep_separator="end", chunk_size=size, chunk_overlap=round(size * overlap)
    )
    return tuple(splitter.split_documents(documents()))


@lru_cache(maxsize=16_384)
def _stem(word: str) -> str:
    return _SUFFIX.sub("", word)
