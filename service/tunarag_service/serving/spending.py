"""The spend caps. The totals are in the database, so they hold across replicas and restarts."""

from collections.abc import Sequence

from tunarag.storage.database import Database
from tunarag.storage.served import spend_totals
from tunarag.tunable import Tunable
from tunarag_service.serving.refusals import CapReached


class SpendCap:
    """One tunable's share in the service's cap, and its own `max_spend_usd`."""

    def __init__(self, database: Database, tunable: Tunable, service_cap: float | None) -> None:
        self.pipeline_account = tunable.id
        self.scoring_account = f"{tunable.id}/scoring"
        self._database = database
        self._service_cap = service_cap
        self._own_cap = tunable.exploration.max_spend_usd if tunable.exploration else None
        self._blind: dict[str, str] = {}
        self.is_set = service_cap is not None or self._own_cap is not None

    def saw_unknown_cost(self, account: str, models: Sequence[str]) -> None:
        """A cap that cannot see costs could never fire, so it fires at once."""
        if models:
            remedy = f"give the adapter prices={{{models[0]!r}: Price(...)}}"
        else:
            remedy = "no model call was seen; give the adapter a usage_mapper, or free=True"
        self._blind[account] = f"a spend cap is set, but a call's cost is unknown: {remedy}"

    async def check(self, account: str) -> None:
        """Raises `CapReached`. Scorers that cost nothing may still score what was paid for."""
        if not self.is_set:
            return
        if blind := self._blind.get(account) or self._blind.get(self.scoring_account):
            raise CapReached(blind)
        totals = await self._database.aread_together(spend_totals, None)
        if account == self.scoring_account and account not in totals:
            return
        own = totals.get(self.pipeline_account, 0.0) + totals.get(self.scoring_account, 0.0)
        for spent, cap, setting in (
            (sum(totals.values()), self._service_cap, "--max-spend"),
            (own, self._own_cap, "the tunable's max_spend_usd"),
        ):
            if cap is not None and spent >= cap * (1 - 1e-9):  # ten calls of $0.01 add up to just under $0.1
                raise CapReached(f"${spent:.6g} is spent and the cap is ${cap:.6g}; raise {setting} to go on")
