"""Narrowing a run to some workers, GPUs or spans."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpunb.analysis.tally import joined
from gpunb.text import listed

if TYPE_CHECKING:
    from gpunb.formats.contents import Contents

_MOST_LISTED = 20


def _as_list(choice: Any) -> list[Any] | None:
    if choice is None:
        return None
    return list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]


class Selection:
    def __init__(self, worker: object, gpu: object, span: object) -> None:
        self._workers, self._gpus, self._spans = _as_list(worker), _as_list(gpu), _as_list(span)

    def check(self, contents: "Contents") -> None:
        gpus = sorted({gpu for worker, gpu in contents.inventory if worker in (self._workers or [worker])})
        spans = list(dict.fromkeys(contents.spans["name"])) if self._spans else []
        for what, chosen, valid in (
            ("worker", self._workers, contents.workers),
            ("GPU", self._gpus, gpus),
            ("span", self._spans, spans),
        ):
            for missing in (choice for choice in chosen or () if choice not in valid):
                options = listed(map(repr, valid[:_MOST_LISTED])) + ", …" * (len(valid) > _MOST_LISTED)
                raise ValueError(
                    f"This run has no {what} {missing!r}. "
                    + (f"Choose from: {options}." if valid else "It has none.")
                )

    def apply(self, contents: "Contents") -> "Contents":
        narrow = contents.of_devices(contents.workers if self._workers is None else self._workers, self._gpus)
        if self._spans is None:
            return narrow
        # A worker without such spans of its own, as under Dask, goes by the notebook's.
        spans = narrow.spans[narrow.spans["name"].isin(self._spans)]
        spans = spans if len(spans) else contents.spans[contents.spans["name"].isin(self._spans)]
        windows = joined(spans["start"].to_numpy(), spans["end"].to_numpy())
        if narrow.windows is not None:
            pairs = (
                (max(a, c), min(b, d))
                for a, b in windows
                for c, d in narrow.windows[(narrow.windows[:, 0] <= b) & (narrow.windows[:, 1] >= a)]
            )
            windows = np.array(list(pairs)).reshape(-1, 2)
        return narrow.during(windows)
