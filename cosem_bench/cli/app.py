"""The `cosem-bench` program. Commands import their workflow when called, so that help is quick."""

import re
import sys
from typing import Annotated

import typer

from cosem_bench import __version__
from cosem_bench.cli.build import build
from cosem_bench.cli.console import BAD_INPUT, say
from cosem_bench.cli.demo import demo
from cosem_bench.cli.doctor import doctor
from cosem_bench.cli.export import export
from cosem_bench.cli.report import report
from cosem_bench.cli.run import run
from cosem_bench.cli.score import score
from cosem_bench.cli.sweep import sweep
from cosem_bench.cli.wrap import wrap
from cosem_bench.errors import InputError

# PyTorch, ONNX Runtime and OpenCV raise their ordinary errors for it.
_OUT_OF_MEMORY = re.compile("can't allocate memory|Failed to allocate|CUDA out of memory|bad_alloc")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog="Exit codes: 0 passed; 1 a gate or budget failed; 2 bad input or a missing requirement; "
    "3 ran, but unchecked or with too little evidence.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Take Co-SemDepth to checked, timed engines, and choose the one to fly."""


app.command()(demo)
app.command()(export)
app.command()(build)
app.command()(run)
app.command()(score)
app.command()(wrap)
app.command()(sweep)
app.command()(doctor)
app.command()(report)


def main() -> None:
    try:
        app(prog_name="cosem-bench")
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:
        say(f"Error: {error}. Check the path, its permissions and the free space, then try again.")
        sys.exit(BAD_INPUT)
    except Exception as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        say("Error: Memory ran out. Close other programs, or export and run at a smaller --size.")
        sys.exit(BAD_INPUT)
