"""What `tunarag serve` prints once it is ready: where it is, and how to call it."""

import shlex
import sys
import textwrap

from tunarag_service.dashboard.access import UI_TOKEN
from tunarag_service.serving.service import Service
from tunarag_service.tokens import API_TOKEN, Token, resolve_token

_SNIPPET = """\
import asyncio, os

os.environ.update(TRAIGENT_OFFLINE_MODE="true", TRAIGENT_COST_APPROVED="true")
import traigent
from traigent.api.decorators import ExternalServiceEvaluator, HybridAPIOptions
from traigent.evaluators.base import Dataset, EvaluationExample
from traigent.hybrid.http_transport import HTTPTransport

URL = {url!r}
AUTH = {auth}

async def main():
    async with HTTPTransport(URL, auth_header=AUTH) as server:
        ids = (await server.benchmarks()).benchmarks[0].example_ids
    api = HybridAPIOptions(
        endpoint=URL, auth_header=AUTH, auto_discover_tvars=True, batch_size={batch}, batch_parallelism=8
    )

    @traigent.optimize(
        eval_dataset=Dataset([EvaluationExample({{"example_id": id}}, None) for id in ids]),
        evaluator=ExternalServiceEvaluator(hybrid_api=api),
        offline=True,
    )
    def pipeline(example_id): ...

    result = await pipeline.optimize(max_trials=8)
    print(result.best_config, result.best_metrics)

asyncio.run(main())"""


def banner(service: Service, url: str, token: Token | None) -> str:
    """The token itself appears only on a terminal, and only if it was generated."""
    bases = {name: f"{url}/tunables/{name}" for name in service.served}
    base = next(iter(bases.values())) if len(bases) > 1 else url
    lines = [f"TunaRAG is serving at {url}", f"  database: {service.database.name}"]
    lines += [f"  tunable {name}: {address}" for name, address in bases.items()]
    lines.append(
        f"  dashboard: {url}/ui, which asks for the token in {resolve_token(UI_TOKEN).file or UI_TOKEN}"
    )
    header, auth = "", "None"
    if token and token.file:
        shown = f"{token.value}, kept in " if sys.stdout.isatty() else "in "
        lines.append(f"  token: {shown}{token.file}")
        header = f' -H "Authorization: Bearer $(cat {shlex.quote(str(token.file))})"'
        auth = f'"Bearer " + open({str(token.file)!r}).read().strip()'
    elif token:
        lines.append(f"  token: from {API_TOKEN}")
        header, auth = f' -H "Authorization: Bearer ${API_TOKEN}"', f'"Bearer " + os.environ["{API_TOKEN}"]'
    snippet = _SNIPPET.format(url=base, auth=auth, batch=min(service.options.max_batch_size, 100))
    return "\n".join(
        [
            *lines,
            f"\nTry it:\n\n    curl{header} {base}/traigent/v1/config-space",
            "\nTune it with the Traigent SDK (pip install traigent):\n",
            textwrap.indent(snippet, "    "),
        ]
    )
