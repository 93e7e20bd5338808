import pytest


@pytest.fixture
def tables():
    """Reads the Markdown tables in a command's output, each as a list of rows by column title."""

    def read(output):
        for block in output.split("\n\n"):
            if block.startswith("|"):
                titles, _, *rows = (
                    [cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()
                )
                yield [dict(zip(titles, row, strict=True)) for row in rows]

    return read
