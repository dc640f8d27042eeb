import pytest

_ROWS = []


@pytest.fixture
def report():
    """Adds a row to the closing table: what was compared, its two figures, and the target."""
    return lambda *cells: _ROWS.append(f"| {' | '.join(cells)} |")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    result = yield
    if _ROWS:
        terminalreporter.section("ratios: data")
        for line in [
            "| case | measured | against | ratio | target |",
            "|---|--:|--:|--:|---|",
            *_ROWS,
        ]:
            terminalreporter.write_line(line)
    return result
