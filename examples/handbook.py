"""A made-up shop's handbook, a keyword search over it and some questions: stand-ins for your own."""

import re

from tunarag import EvaluationDataset

PASSAGES = [
    "Orders over 50 euros ship for free.",
    "Express orders ship in one day.",
    "Standard orders arrive in four days.",
    "Unused items can be returned within 30 days.",
    "Sale items can be returned for store credit.",
    "Refunds reach your card after one week.",
    "Bike frames have a warranty of five years.",
    "Bike batteries have a warranty of two years.",
    "The workshop opens at nine on weekdays.",
    "The workshop is closed on Sundays.",
]

QUESTIONS = EvaluationDataset.from_records(
    [
        {"query": "Which orders ship for free?", "reference_answer": "over 50 euros"},
        {"query": "How fast do express orders ship?", "reference_answer": "one day"},
        {"query": "When do normal orders get here?", "reference_answer": "four days"},
        {"query": "How long can unused items be returned?", "reference_answer": "30 days"},
        {"query": "What do I get for discounted items?", "reference_answer": "store credit"},
        {"query": "When do refunds reach my card?", "reference_answer": "one week"},
        {"query": "What is the warranty of a bike battery?", "reference_answer": "two years"},
        {"query": "Which day is the workshop closed?", "reference_answer": "Sundays"},
    ]
)


def search(question: str, top_k: int, prefix: int = 20) -> list[str]:
    """The passages that share most words with the question. Words match on their first `prefix` letters."""

    def words(text: str) -> set[str]:
        return {word[:prefix] for word in re.findall(r"\w+", text.lower())}

    return sorted(PASSAGES, key=lambda passage: -len(words(passage) & words(question)))[:top_k]
