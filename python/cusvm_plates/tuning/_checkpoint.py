"""Saves the completed trials of a search. Replaying them restores the seeded optimiser's state."""

import json
from pathlib import Path

from cusvm_plates.files import PathLike, atomic_write, require_writable
from cusvm_plates.tuning._evaluation import Trial


class Checkpoint:
    """The trials of a search, loaded from `path` if it exists. Without a path nothing is saved."""

    def __init__(self, path: PathLike | None, fingerprint: str, seed: int) -> None:
        self.path = path
        self.fingerprint = fingerprint  # a hash of the data and the search's settings
        self.seed = seed
        self.trials: dict[str, Trial] = {}  # keyed by the candidate's parameters as JSON
        if path is not None:
            require_writable(path)
            if Path(path).exists():
                self._load(Path(path))

    def _load(self, path: Path) -> None:
        try:
            state = json.loads(path.read_bytes())
            fingerprint, self.seed = state["fingerprint"], int(state["seed"])
            self.trials = {
                key: Trial(
                    json.loads(key),
                    [{name: float(score) for name, score in split.items()} for split in scores],
                )
                for key, scores in state["scores"].items()
            }
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ValueError(f"{path} is not the checkpoint of a search.") from None
        if fingerprint != self.fingerprint:
            raise ValueError(
                f"The checkpoint {path} is from a search with other data or settings. "
                "Delete it to start a new search."
            )

    def save(self) -> None:
        """Write the successful trials. A failure may be transient, so it is retried on resuming."""
        if self.path is None:
            return
        scores = {key: trial.scores for key, trial in self.trials.items() if not trial.error}
        state = {"fingerprint": self.fingerprint, "seed": self.seed, "scores": scores}
        with atomic_write(self.path) as file:
            file.write(json.dumps(state).encode())
