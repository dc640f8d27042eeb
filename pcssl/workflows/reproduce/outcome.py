"""What a table's results come to: means and spreads, and verdicts on the paper's claims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from pcssl.recipes.comparison import Claim
from pcssl.workflows.reproduce.budget import family
from pcssl.workflows.reproduce.results import Result, Results
from pcssl.workflows.reproduce.sheet import Cell, Sheet


@dataclass(frozen=True)
class Entry:
    """A cell, with the results of those of its seeds that are finished."""

    cell: Cell
    results: tuple[Result, ...]

    @property
    def values(self) -> list[float]:
        return [r.scores[self.cell.column.score] for r in self.results if r.scores]

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation over the seeds."""
        return stdev(self.values) if len(self.values) > 1 else None

    @property
    def paper(self) -> float | None:
        return self.cell.row.paper.get(family(self.cell.encoder), {}).get(self.cell.column.name)

    def to_json(self) -> dict[str, Any]:
        cell = self.cell
        return {
            "row": cell.row.name,
            "encoder": cell.encoder,
            "column": cell.column.name,
            "mean": self.mean,
            "spread": self.spread,
            "count": len(self.results),
            "paper": self.paper,
            "values": self.values,
            "stand_ins": cell.stand_ins,
            "results": [result.name for result in self.results],
        }


@dataclass(frozen=True)
class Verdict:
    """`margin` is the claim's row less `rival`, and `reach` half of its 95% interval."""

    claim: str
    encoder: str
    column: str
    rival: str
    margin: float
    reach: float | None
    paper_margin: float | None
    verdict: str


def entries_of(sheet: Sheet, results: Results) -> list[Entry]:
    return [Entry(c, tuple(filter(None, map(results.find, c.work)))) for c in sheet.cells]


def verdicts_on(claim: Claim, entries: Sequence[Entry]) -> Iterator[Verdict]:
    """One for each encoder and column in which all the claim's rows have a score."""
    scored = {(e.cell.row.name, e.cell.encoder, e.cell.column.name): e for e in entries if e.values}
    for (row, encoder, column), own in scored.items():
        places = [(name, encoder, column) for name in claim.against]
        if row != claim.row or not all(place in scored for place in places):
            continue
        contests = [(rival, *_difference(own, rival)) for rival in map(scored.__getitem__, places)]
        findings = [_finding(margin, reach, claim.within) for _, margin, reach in contests]
        # The claim is as good as its worst contest, and among equals the closest is shown.
        worst = min(zip(findings, contests, strict=True), key=lambda each: (each[0], each[1][1]))
        finding, (rival, margin, reach) = worst
        paper = None if own.paper is None or rival.paper is None else own.paper - rival.paper
        words = ("did not hold", "undecided", "held")[finding + 1]
        yield Verdict(claim.text, encoder, column, rival.cell.row.name, margin, reach, paper, words)


def _difference(first: Entry, second: Entry) -> tuple[float, float | None]:
    """The difference of the means, and half of Welch's 95% interval for it."""
    margin = fmean(first.values) - fmean(second.values)
    if first.spread is None or second.spread is None:
        return margin, None
    from scipy.special import stdtrit

    counts = len(first.values), len(second.values)
    shares = first.spread**2 / counts[0], second.spread**2 / counts[1]
    if not any(shares):
        return margin, 0.0
    freedom = sum(shares) ** 2 / sum(s**2 / (n - 1) for s, n in zip(shares, counts, strict=True))
    return margin, float(stdtrit(freedom, 0.975) * sum(shares) ** 0.5)


def _finding(margin: float, reach: float | None, within: float | None) -> int:
    """1 if the whole interval is as claimed, -1 if none of it is, and otherwise 0."""
    if reach is None:
        return 0
    room = margin if within is None else within - abs(margin)
    return (room > reach) - (room < -reach)
