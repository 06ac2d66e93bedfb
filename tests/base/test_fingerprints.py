"""Each program defines `target`, and `run()` if `target("q")` is not how to use it."""

import os
import sys
import textwrap
from types import ModuleType

import pytest

from tunarag.fingerprints import describe_object, digest_code, fingerprint_of

PRELUDE = """
import asyncio, collections, dataclasses, enum, functools, heapq, itertools, logging, os, random, re
import threading, time, types, typing
"""


@pytest.fixture
def load(monkeypatch):
    def load(source, name="program"):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(PRELUDE + textwrap.dedent(source), f"<{name}>", "exec"), vars(module))
        return module

    return load


# In each program, editing "OLD" must change the digest and running must not.
PROGRAMS = {
    "lambda": "target = lambda q: q + 'OLD'",
    "global": "P = 'OLD'\ndef target(q): return P + q",
    "default": "def target(q, p='OLD', *, log=[]): log.append(q)",
    "helper": "P = 'OLD'\ndef helper(): return [P for _ in 'a']\ndef target(q): return helper()",
    "partial": "def f(log, q, p): log.append(q)\ntarget = functools.partial(f, [], p='OLD')",
    "read-only documents": "D = [{'text': 'OLD'}]\ndef target(q): return sorted(d['text'] for d in D)",
    "global counter": "n = 0\ndef target(q):\n global n\n n += 1\n return 'OLD'",
    "lazy global": "ix = None\ndef target(q):\n global ix\n if ix is None: ix = ['OLD']",
    "bound append": "log = []\nnote = log.append\ndef target(q): note(q + 'OLD')",
    "memo": "M = {}\ndef target(q):\n if q not in M: M[q] = 'OLD'\n return M[q]",
    "counter": "seen = collections.Counter()\ndef target(q): seen[q, 1] += 1; return 'OLD'",
    "lists by key": "seen = collections.defaultdict(list)\ndef target(q): seen[q].append('OLD')",
    "index": "I = collections.defaultdict(list, a=['OLD'])\ndef target(q): return I[q]",
    "one key of many": "S = {'n': 0, 'log': [], 'p': 'OLD'}\ndef target(q): S['n'] += 1; S['log'].append(q)",
    "cell in a list": "n = [0]\ndef target(q): n[0] += 1; return 'OLD'",
    "alias": "L = []\ndef target(q):\n log = L if q else []\n log.append('OLD')",
    "a copy is written": "C = {'p': 'OLD'}\ndef target(q):\n c = C\n c = dict(c)\n c.update(q=q)",
    "through a helper": "C = {}\ndef bump(c, q): c[q] = 'OLD'\ndef target(q): bump(C, q=q)",
    "read first": "L = []\ndef a(): len(L)\ndef z(): L.append('OLD')\ntarget = lambda q: (a(), z())",
    "function attribute": "def target(q): target.calls += 1; return 'OLD'\ntarget.calls = 0",
    "cached": "@functools.cache\ndef f(q): return 'OLD'\ndef target(q): return f(q)",
    "heap": "H = []\ndef target(q): heapq.heappush(H, 'OLD')",
    "sets": "S = {'a', 'OLD', ('b', 1)}\ndef target(q): return q in S or q in {'x', 'y', 'z'}",
    "pattern": "TOKEN = re.compile('OLD')\ndef target(q): return TOKEN.findall(q)",
    "about passwords": "F = {'password': 'Use the OLD reset page.'}\ndef target(q): return F.get(q)",
    "tool docstring": "def tool():\n 'OLD'\ndef target(q): return list([tool])",
    "inert things": """
        log, lock, event, ids = logging.getLogger("x"), threading.Lock(), asyncio.Event(), itertools.count()
        rng, clock = random.Random(0), time.monotonic
        def target(q):
            with lock:
                log.debug("OLD", next(ids), rng.random(), clock(), event.set(), os.getpid())
    """,
    "closure": """
        def make(prompt):
            calls, log = 0, []
            async def pipeline(q):
                nonlocal calls
                try:
                    calls += 1
                    raise KeyError
                except KeyError:
                    log.append(await asyncio.sleep(0, q))
                return prompt
            return pipeline
        target = make("OLD")
        def run(): asyncio.run(target("q"))
    """,
    "factory": """
        calls = []
        def build(log):
            return lambda q: log.append("OLD")
        def target(q): return build(calls)(q)
    """,
    "object made by a factory": """
        calls, DOCS = [], ["OLD"]
        class Model:
            def __init__(self, docs, log=None):
                self.docs, self.log = docs, log if log is not None else []
            def answer(self, q): self.log.append(self.docs[0])
        def target(q): Model(DOCS, log=calls).answer(q)
    """,
    "callable object": """
        class Base:
            total = 0
            def note(self): self.calls += 1; type(self).total += 1
        class Pipeline(Base):
            log = []
            def __init__(self, prompt): self.prompt, self.calls = prompt, 0
            def set_prompt(self, prompt): self.prompt = prompt
            @functools.cached_property
            def client(self): return object()
            def __call__(self, q):
                super().note()
                self.log.append(q)
                self.last = self.client
        target = Pipeline("OLD")
    """,
    "filled before the study": """
        class Index:
            __slots__ = ("docs", "hits")
            def __init__(self): self.docs, self.hits = [], 0
            def add(self, doc): self.docs.append(doc)
            def search(self, q): self.hits += 1; return self.docs
        index, seen = Index(), set()
        index.add("OLD")
        def target(q): seen.add(q); return index.search(q)
    """,
    "bound method": """
        class Mode(enum.Enum):
            A = "OLD"
        class Pair(typing.NamedTuple):
            mode: Mode
        @dataclasses.dataclass
        class Rag:
            pair: Pair
            log: list = dataclasses.field(default_factory=list)
            def answer(self, q): self.log.append(q)
        target = Rag(Pair(Mode.A)).answer
    """,
    "tallies shared with a scorer": """
        counts, probe = collections.Counter(), types.SimpleNamespace(calls=0, scored=[], k=["OLD"])
        def target(q):
            counts["pipeline"] += 1
            probe.calls += len(probe.k)
        def run():
            target("q")
            counts["judge"] += 1
            probe.scored.append(1)
    """,
    "an object shared with a scorer": """
        class Rag:
            def __init__(self): self.calls, self.scored, self.docs = 0, 0, ["OLD"]
            def answer(self, q): self.calls += 1; return self.best
            best = property(lambda self: self.docs[0])
            def evaluate(self): self.scored += 1
            def grade(self): self.graded = True
        rag = Rag()
        target = rag.answer
        def run(): rag.answer("q"), rag.evaluate(), rag.grade()
    """,
    "a tally among settings used whole": """
        S = {"n": 0, "docs": ["OLD"]}
        def show(): return "{docs}".format(**S)
        def target(q): S["n"] += 1; return show()
    """,
    "a tally among settings that are looped over": """
        S = {"n": 0, "docs": ["OLD"]}
        def target(q): S["n"] += 1; return [v for k, v in S.items()]
    """,
    "decorated": """
        def counted(f):
            @functools.wraps(f)
            def wrapper(q):
                wrapper.calls += 1
                return f(q)
            wrapper.calls = 0
            return wrapper
        @counted
        def target(q): return "OLD"
    """,
    "cycle": "D = {'p': 'OLD'}\nD['self'] = D\ndef target(q): return D and target",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_an_edit_changes_the_digest_and_a_run_does_not(load, source):
    program = load(source)
    before = fingerprint_of(program.target)
    for _ in range(2):
        program.run() if hasattr(program, "run") else program.target("q")
    assert before.vouched
    assert fingerprint_of(program.target) == before
    assert fingerprint_of(load(source, "elsewhere").target) == before
    assert fingerprint_of(load(source.replace("OLD", "NEW")).target).digest != before.digest


def test_layout_does_not_count(load):
    plain = load("def target(q):\n if q: return 1\n return [x for x in q]")
    spread = load(
        "\n\ndef target(\n q):\n 'Doc.'\n # why\n if q:\n  pass\n  return 1\n\n return [\nx for x in q]"
    )
    assert digest_code(plain.target) == digest_code(spread.target)


def test_similar_lambdas_differ():
    variants = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: b - a,
        lambda a, b: a < b,
        lambda a, b: a <= b,
        lambda a, b: a.lower(),
        lambda a, b: a.upper(),
        lambda a, b: 1,
        lambda a, b: 1.0,
        lambda a, b: True,
        lambda a, b: min(a),
        lambda a, b: max(a),
    ]
    assert len({digest_code(each)["digest"] for each in variants}) == len(variants)


@pytest.mark.parametrize(
    "source",
    [
        "API_KEY = 'OLD'\ndef target(): return API_KEY",
        "API_KEYS = ['OLD']\ndef target(): return API_KEYS",
        "def target(): return dict(api_key='OLD')",
        "def target(): return {'Authorization': 'OLD', 'a': target}",
        "def target(password='OLD'): pass",
        "H = {'headers': {'x-api-key': 'OLD'}}\ndef target(): return H",
        "K = 'sk-abcdefghOLD'\ndef target(): return K, 'sk-abcdefghOLD'",
        "URL = 'postgresql://me:OLD@db/x'\ndef target(): return URL",
        "from tunarag import Secret\nK = Secret('OLD')\ndef target(): return K",
    ],
)
def test_rotating_a_key_changes_nothing(load, source):
    before = fingerprint_of(load(source).target)
    assert before.vouched
    assert fingerprint_of(load(source.replace("OLD", "NEW")).target) == before


@pytest.mark.parametrize(
    "source",
    [
        "X = object()\ndef target(): return X",
        "import sqlite3\nX = sqlite3.connect(':memory:')\ndef target(): return X",
        "X = iter('ab')\ndef target(): return next(X)",
        "def target(): return open('prompt.txt').read()",
        "X = []\nfor _ in range(5000): X = [X]\ndef target(): return X",
    ],
)
def test_what_cannot_be_seen_is_not_vouched_for(load, source):
    first = digest_code(load(source).target)
    assert not first["vouched"]
    assert digest_code(load(source).target) == first


class Component:
    def __init__(self, function, identity=None):
        self.function, self.identity = function, identity

    def fingerprint(self):
        return {"function": digest_code(self.function), "identity": self.identity}


def test_an_identity_vouches_but_does_not_hide_an_edit():
    store = object()
    assert not fingerprint_of(Component(lambda: store)).vouched
    assert fingerprint_of(Component(lambda: store, "v1")).vouched
    variants = [(lambda: store, "v1"), (lambda: store, "v2"), (lambda: [store], "v1")]
    assert len({fingerprint_of(Component(*each)).digest for each in variants}) == 3


def test_parts_name_what_changed(load):
    source = "PROMPT, K = 'OLD', 3\ndef target(q): return PROMPT * K"
    old, new = (
        fingerprint_of(Component(load(text).target)).parts for text in (source, source.replace("OLD", "NEW"))
    )
    assert {name for name in old if old[name] != new[name]} == {"function", "function: PROMPT"}


def test_a_component_may_refer_to_itself():
    component = Component(lambda: component)
    assert fingerprint_of(component) == fingerprint_of(component)


def test_without_state_only_the_class_counts(load):
    source = "class S:\n def __init__(self, n): self.n = n\n def suggest(self): return 'OLD'"
    kind, edited = load(source).S, load(source.replace("OLD", "NEW")).S
    assert fingerprint_of(kind(1), state=False) == fingerprint_of(kind(2), state=False)
    assert fingerprint_of(kind(1)).digest != fingerprint_of(kind(2)).digest
    assert fingerprint_of(kind(1), state=False).digest != fingerprint_of(edited(1), state=False).digest


def test_no_user_code_runs(load):
    program = load("""
        ran = []
        class Lazy(dict):
            @property
            def size(self): ran.append("size")
            @property
            def __class__(self): ran.append("class")
            def __getattr__(self, name): ran.append(name)
            def __repr__(self): ran.append("repr")
            def __iter__(self): ran.append("iter")
            def __len__(self): ran.append("len")
            def items(self): ran.append("items")
        lazy = Lazy(a=1)
        def target(): return lazy.size, lazy.other.thing(), lazy["a"]
    """)
    fingerprint_of(program.target), fingerprint_of(program.lazy), describe_object(program.lazy)
    assert program.ran == []


def test_shared_structure_is_walked_once(load):
    program = load("X = ['a']\nfor _ in range(60): X = [X, X]\ndef target(): return X")
    assert fingerprint_of(program.target).vouched


@pytest.mark.parametrize(
    "source",
    [
        "import own_prompts\ndef target(): return own_prompts.SYSTEM",
        "def target():\n from own_prompts import SYSTEM\n return SYSTEM",
    ],
)
def test_the_users_own_modules_count(load, source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    digests = []
    for text in ("SYSTEM = 'old'", "# a comment\nSYSTEM = 'old'", "SYSTEM = 'new'"):
        (tmp_path / "own_prompts.py").write_text(text)
        target = load(source).target
        digests.append(digest_code(target))
        target()
        assert digest_code(target) == digests[-1]
        del sys.modules["own_prompts"]
    assert digests[0] == digests[1] != digests[2]


def test_settings_in_the_environment_count_and_keys_do_not(load, monkeypatch):
    target = load("def target(): return os.getenv('CHAT_MODEL'), os.environ['MODEL_API_KEY']").target
    before = digest_code(target)
    monkeypatch.setenv("MODEL_API_KEY", "new")
    assert digest_code(target) == before
    monkeypatch.setenv("CHAT_MODEL", "large")
    assert digest_code(target) != before


def test_writing_a_log_does_not_hide_that_a_file_is_read():
    def logs(question):
        with open("calls.log", "a") as log:
            log.write(question)

    def logs_and_reads(question):
        with open("calls.log", "a") as log, open("prompt.txt") as prompt:
            log.write(question)
            return prompt.read() + question

    assert fingerprint_of(logs).vouched
    assert not fingerprint_of(logs_and_reads).vouched


@pytest.mark.parametrize("name", ["SYSTEM_INSTRUCTIONS", "MAX_TOKENS", "USE_RERANKER", "SCORE_THRESHOLD"])
def test_a_changed_setting_in_the_environment_is_noticed(name, monkeypatch):
    def pipeline(question):
        return (
            os.getenv("SYSTEM_INSTRUCTIONS"),
            os.getenv("MAX_TOKENS"),
            os.getenv("USE_RERANKER"),
            os.getenv("SCORE_THRESHOLD"),
        )

    before = fingerprint_of(pipeline)
    monkeypatch.setenv(name, "changed")
    assert fingerprint_of(pipeline) != before
