"""What a run has measured, and its closing tables in Markdown."""

from dataclasses import dataclass, field

from bench.targets import TARGETS, Check, bound_of, verdict

# Each table's title and columns.
_HEADINGS = {
    "peaks": ("The machine's float32 peak", "Instructions", "Product", "GFLOP/s"),
    "floors": ("Against the floor", "Case", "GFLOP", "pcssl ms", "Floor ms", "Multiple"),
    "peers": ("Against the peers", "Case", "pcssl ms", "Peers' ms (pcssl's speed-up)"),
    "memory": ("Memory", "Case", "pcssl MB", "Textbook MB"),
    "rounded": ("bfloat16", "Case", "float32", "bfloat16", "Change"),
    "epochs": ("Epochs", "Run", "Seconds", "Encoder passes", "Ratio"),
    "commands": ("Commands", "Command", "Input", "Seconds", "Peak MB"),
    "growth": ("Ten times the input", "Case", "Seconds", "Ten times", "Ratio"),
    "data": ("Reading data", "Case", "Measured", "Against", "Ratio", "Target"),
    "missing": ("Not measured", "What", "Why"),
}


@dataclass
class Results:
    checks: list[Check] = field(default_factory=list)
    rows: dict[str, list[tuple]] = field(default_factory=dict)

    def add_row(self, table, *cells):
        if cells not in self.rows.setdefault(table, []):
            self.rows[table].append(cells)

    def add_contest(self, name, found, gigaflop=None, rate=None):
        """Return pcssl's time as a multiple of its floor, if it has one."""
        ours = found["pcssl"]
        peers = [
            f"{side} {_ms(each.seconds)} ({each.seconds / ours.seconds:.1f}x)"
            for side, each in sorted(found.items(), key=lambda item: item[1].seconds)
            if not side.startswith("pcssl")
        ]
        self.add_row("peers", name, _ms(ours.seconds), ", ".join(peers))
        if rounded := found.get("pcssl-bfloat16"):
            times = (f"{_ms(each.seconds)} ms" for each in (ours, rounded))
            self.add_row("rounded", name, *times, f"{ours.seconds / rounded.seconds:.2f}x as fast")
        if "textbook" in found and found["textbook"].megabytes is not None:
            sizes = (f"{each.megabytes:.0f}" for each in (ours, found["textbook"]))
            self.add_row("memory", name, *sizes)
        if not gigaflop:
            return None
        floor = gigaflop / rate
        times = _ms(ours.seconds), _ms(floor), f"{ours.seconds / floor:.2f}x"
        self.add_row("floors", name, f"{gigaflop:.2f}", *times)
        return ours.seconds / floor

    def add_growth(self, subject, small, large):
        self.add_row("growth", subject, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}x")
        self.checks.append(Check("ten times", subject, large / small))

    def markdown(self, avx512):
        """The details first, so that a terminal ends on the targets."""
        for table, headings in _HEADINGS.items():
            yield from _table(*headings, rows=self.rows.get(table))
        misses = [
            (TARGETS[check.row].title, check.subject, _text(check), _floor(check), outcome)
            for check in self.checks
            if (outcome := verdict(check, avx512)) != "met"
        ]
        columns = "Row", "Case", "Measured", "Floor", "Verdict"
        yield from _table("Figures below their targets", *columns, rows=misses)
        rows = [self._summary(row, avx512) for row in TARGETS]
        yield from _table("Targets", "", "Target", "Measured", "Verdict", rows=rows)

    def _summary(self, row, avx512):
        target = TARGETS[row]
        wanted = "at most " * target.at_most + target.text.format(f"{bound_of(target, avx512):g}")
        checks = [check for check in self.checks if check.row == row]
        if not checks:
            return target.title, wanted, "", "not measured"
        figures = [_figure(pick(check.value for check in checks)) for pick in (min, max)]
        verdicts = [verdict(check, avx512) for check in checks]
        counts = [
            outcome if len(checks) == 1 else f"{verdicts.count(outcome)} of {len(checks)} {outcome}"
            for outcome in sorted(set(verdicts))
        ]
        measured = target.text.format(" to ".join(dict.fromkeys(figures)))
        return target.title, wanted, measured, ", ".join(counts)


def _ms(seconds):
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _text(check):
    return TARGETS[check.row].text.format(_figure(check.value))


def _floor(check):
    return f"{check.floor:.2f}x" if check.floor else ""


def _table(title, *columns, rows):
    if rows:
        yield from (f"### {title}", "", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|")
        yield from (f"| {' | '.join(cells)} |" for cells in rows)
        yield ""
