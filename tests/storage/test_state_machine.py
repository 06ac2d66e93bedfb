"""Seeded walks through the store, checked against a plain model of what each step may do."""

import random

import pytest

from tunarag import AttemptStatus, Candidate, StudyStatus, TrialStatus, UsageRecord

STUDY_MOVES = {"created": "running failed cancelled", "running": "completed failed cancelled"}
TRIAL_MOVES = {"pending": "running abandoned cancelled", "running": "succeeded failed abandoned cancelled"}
USAGE = [UsageRecord("model", cost=1.0)]


class Walk:
    """Each step either raises `ValueError` and changes nothing, or changes the model and adds one event."""

    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.id = store.create_study("walk", {}).id
        self.status, self.events, self.now = "created", 1, 0
        self.trials, self.attempts, self.paid = {}, {}, {}

    def expect(self, allowed, method, *args, **kwargs):
        if not allowed:
            with pytest.raises(ValueError):
                method(*args, **kwargs)
            return None
        self.events += 1
        return method(*args, **kwargs)

    def live(self, trial):
        return next((id for id, a in self.attempts[trial].items() if a["status"] == "running"), None)

    def move_study(self, _):
        to = self.random.choices(list(StudyStatus), weights=(1, 12, 6, 1, 1))[0]
        busy = to == "completed" and TRIAL_MOVES.keys() & self.trials.values()
        allowed = to in STUDY_MOVES.get(self.status, "").split() and not busy
        if self.expect(allowed, self.store.transition_study, self.id, to):
            self.status = to

    def reserve(self, _):
        candidate = Candidate({"k": len(self.trials)})
        if trial := self.expect(self.status == "running", self.store.reserve_trial, self.id, candidate):
            self.trials[trial.id], self.attempts[trial.id], self.paid[trial.id] = "pending", {}, 0

    def move_trial(self, trial):
        to = self.random.choice(list(TrialStatus))
        allowed = to in TRIAL_MOVES.get(self.trials[trial], "").split() and not self.live(trial)
        if self.expect(allowed, self.store.transition_trial, trial, to):
            self.trials[trial] = to

    def start(self, trial):
        allowed = self.trials[trial] in TRIAL_MOVES and not self.live(trial)
        if attempt := self.expect(allowed, self.store.start_attempt, trial, lease_seconds=4, now=self.now):
            self.trials[trial] = "running"
            self.attempts[trial][attempt.id] = {"status": "running", "until": self.now + 4}

    def finish(self, trial):
        for id, attempt in list(self.attempts[trial].items())[-1:]:
            to = self.random.choice(list(AttemptStatus))
            if self.expect(
                attempt["status"] == "running" != to, self.store.finish_attempt, id, to, usage=USAGE
            ):
                attempt["status"] = to
                self.paid[trial] += 1

    def commit(self, trial):
        to, live = self.random.choice(list(TrialStatus)), self.live(trial)
        allowed = self.trials[trial] == "running" and to not in TRIAL_MOVES
        if self.expect(
            allowed, self.store.commit_trial_result, trial, status=to, usage=USAGE, attempt_id=live
        ):
            self.trials[trial] = to
            self.paid[trial] += 1
            if live:
                self.attempts[trial][live]["status"] = to

    def abandon(self, _):
        self.store.abandon_expired_attempts(study_id=self.id, now=self.now)
        for attempts in self.attempts.values():
            for attempt in attempts.values():
                if attempt["status"] == "running" and attempt["until"] <= self.now:
                    attempt["status"] = "abandoned"
                    self.events += 1

    def step(self):
        steps = [self.move_study, self.reserve]
        if self.trials:
            steps += [self.move_trial, self.start, self.start, self.finish, self.commit, self.abandon]
        self.now += 1
        self.random.choice(steps)(self.random.choice(list(self.trials)[-2:] or [None]))

    def check(self):
        store = self.store
        assert store.get_study(self.id).status == self.status
        assert [(t.id, t.status) for t in store.list_trials(self.id)] == list(self.trials.items())
        assert [event.sequence for event in store.list_events(self.id)] == list(range(self.events))
        idle = [
            trial for trial, status in self.trials.items() if status == "running" and not self.live(trial)
        ]
        assert [trial.id for trial in store.list_recoverable_trials(self.id)] == idle
        for trial, attempts in self.attempts.items():
            expected = [(id, attempt["status"]) for id, attempt in attempts.items()]
            assert [(a.id, a.status) for a in store.list_attempts(trial)] == expected
            assert len(store.list_usage(trial)) == self.paid[trial]


def test_the_store_follows_the_model(store):
    for seed in range(10):
        walk = Walk(store, seed)
        for _ in range(2):
            for _ in range(20):
                walk.step()
            walk.check()
