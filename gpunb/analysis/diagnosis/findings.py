"""What a diagnosis returns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpunb.text import printable, text_html


@dataclass(frozen=True)
class Finding:
    kind: str
    gpus: list[tuple[str, int]]
    """Each as (worker, gpu); empty for a finding about the host."""
    evidence: str
    advice: str

    def __str__(self) -> str:
        return printable(f"{self.kind}: {self.evidence} {self.advice}")


class Findings(list[Finding]):
    """The findings, most important first. `notes` says what could not be judged."""

    def __init__(
        self, findings: Iterable[Finding] = (), notes: Iterable[str] = (), is_simulated: bool = False
    ) -> None:
        super().__init__(findings)
        self.notes = list(notes)
        self._label = ["The GPU figures are simulated."] * is_simulated

    def _remarks(self) -> list[str]:
        return [*(["No findings."] if not self and not self.notes else []), *self.notes, *self._label]

    def __repr__(self) -> str:
        return "\n".join([*map(str, self), *map(printable, self._remarks())])

    def _repr_html_(self) -> str:
        remarks = "".join(
            f'<p style="margin:4px 0;opacity:.75">{text_html(text)}</p>' for text in self._remarks()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{findings_html(self)}{remarks}</div>'


def _with_code(html: str) -> str:
    return re.sub(r"`(.*)`", r"<code>\1</code>", html)


def findings_html(findings: Iterable[Finding]) -> str:
    return "".join(
        '<p style="margin:6px 0;padding:2px 10px;border-left:3px solid #e69f00">'
        f"<b>{finding.kind}</b> {_with_code(text_html(finding.evidence))}<br>"
        f'<span style="opacity:.8">{text_html(finding.advice)}</span></p>'
        for finding in findings
    )
