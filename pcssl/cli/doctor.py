"""pcssl doctor"""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from pcssl.cli.terminal import JsonFlag, print_result, reporting

if TYPE_CHECKING:
    from pcssl.diagnosis.report import Report


def doctor(as_json: JsonFlag = False) -> None:
    """Show what is installed, and check every kernel against its reference."""
    with reporting():
        from pcssl.diagnosis.report import examine

        report = examine()
    print_result({"healthy": not report.problems} | asdict(report), _text(report), as_json)
    raise typer.Exit(1 if report.problems else 0)


def _text(report: "Report") -> str:
    built = f"{' '.join(report.cuda_architectures)} (toolkit {report.cuda_toolkit})"
    rows = [
        *report.versions.items(),
        ("CPU", f"{report.instruction_set or 'no kernels'}, {report.threads} threads"),
        ("CUDA kernels", built if report.cuda_toolkit else "not built"),
        *(("GPU", gpu) for gpu in report.gpus or ["none"]),
        *(
            (backend, f"FAILED: {', '.join(faults)}" if faults else "every kernel is correct")
            for backend, faults in report.kernels.items()
        ),
    ]
    verdict = [f"Problem: {problem}" for problem in report.problems] or ["No problem found."]
    return "\n".join([*(f"{name:<14}{value}" for name, value in rows), "", *verdict])
