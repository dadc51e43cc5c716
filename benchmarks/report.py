"""Turns samples into the table and build/bench.json."""

import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.sides import Side

BUILD = Path(__file__).resolve().parents[1] / "build"
RESULTS = BUILD / "bench.json"
SAMPLES = BUILD / "bench-samples.json"
SIDES: tuple[Side, ...] = ("ours", "peer")

Result = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Figure:
    case: str
    value: float
    unit: str  # more is better for a unit that ends in "/s", and less for any other
    target: float | None
    variant: str = ""  # one side's other way of doing the case, set against the other side's usual way
    worst: bool = False  # report the largest of the samples, not their median
    settings: Mapping[str, object] = field(default_factory=dict)
    is_baseline: bool = False  # it is ours, and stands in the peer's column

    @property
    def label(self) -> str:
        return f"{self.case} ({self.variant})" if self.variant else self.case


@dataclass(frozen=True, slots=True)
class Sample:
    row: str
    side: Side
    figure: Figure
    scale: float
    began: str  # when the whole benchmark did
    settings: Mapping[str, object]


def save(samples: list[Sample], rows: Sequence[str]) -> list[Result]:
    """Replace what was measured again, keep the rest, and return every result in the order of `rows`."""
    stored = json.loads(SAMPLES.read_text()) if SAMPLES.exists() else []
    earlier = [Sample(**{**each, "figure": Figure(**each["figure"])}) for each in stored]
    measured = {(sample.row, sample.side) for sample in samples}
    scales = {sample.row: sample.scale for sample in samples}
    kept = [
        sample
        for sample in earlier
        if (sample.row, sample.side) not in measured and scales.get(sample.row, sample.scale) == sample.scale
    ]
    merged = samples + kept
    results = [result for row in rows for result in _compare([each for each in merged if each.row == row])]
    BUILD.mkdir(exist_ok=True)
    SAMPLES.write_text(json.dumps([asdict(sample) for sample in merged]))
    RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    return results


def _compare(samples: list[Sample]) -> list[Result]:
    groups: defaultdict[tuple[Side, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.side, sample.figure.label].append(sample)
    results = []
    for label, sample in {sample.figure.label: sample for sample in samples}.items():
        figure = sample.figure
        taken = {side: groups[side, label] or groups[side, figure.case] for side in SIDES}
        values = {side: [each.figure.value for each in group] for side, group in taken.items() if group}
        summarise = max if figure.worst else statistics.median
        ours, peer = (summarise(values[side]) if side in values else None for side in SIDES)
        ratio = (ours / peer if figure.unit.endswith("/s") else peer / ours) if ours and peer else None
        results.append(
            {
                "row": sample.row,
                "case": label,
                "ours": ours,
                "peer": peer,
                "unit": figure.unit,
                "ratio": ratio,
                "target": figure.target,
                "spread": {side: [min(each), max(each)] for side, each in values.items()},
                "samples": values,
                "scale": sample.scale,
                "began": {side: taken[side][0].began for side in values},
                "settings": {
                    side: {**taken[side][0].settings, **taken[side][0].figure.settings} for side in values
                },
            }
        )
    return results


def table(results: list[Result]) -> str:
    """Markdown, with each side's lowest and highest sample in brackets."""
    lines = [["Row", "Case", "Unit", "kafkalite", "Apache Kafka", "Ratio", "Target", ""]]
    lines += [_cells(result) for result in results]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(result: Result) -> list[str]:
    ratio, target = result["ratio"], result["target"]
    notes = {
        "below target": ratio and target and ratio < target,
        "separate runs": len(set(result["began"].values())) > 1,
        f"scale {result['scale']:g}": result["scale"] != 1,
    }
    figures = [
        "{} ({} to {})".format(*map(_number, [result[side], *result["spread"][side]]))
        if side in result["spread"]
        else ""
        for side in SIDES
    ]
    return [
        result["row"],
        result["case"],
        result["unit"],
        *figures,
        f"{ratio:.2f}x" if ratio else "",
        f"{target:g}x" if target else "",
        ", ".join(note for note, applies in notes.items() if applies),
    ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
