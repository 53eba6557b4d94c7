"""Which part may import which, and what the base install must do without."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "cosem_bench"
MAY_IMPORT = {
    "formats": set(),
    "data": set(),
    "model": set(),
    "metrics": {"formats"},
    "runtime": {"formats", "data"},
    "export": {"formats", "data", "metrics", "model", "runtime"},
    "report": {"formats", "metrics"},
    "workflows": {"formats", "data", "metrics", "model", "runtime", "export", "report"},
    "cli": {"workflows", "report", "formats"},
}


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, _, inside = f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".").partition(".")
                if package == "cosem_bench":
                    yield inside.split(".")[0]


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_each_part_imports_only_those_below_it(part):
    for path in (PACKAGE / part).rglob("*.py"):
        allowed = MAY_IMPORT[part] | {part} | ({"model"} if path.name.startswith("torch_") else set())
        assert set(parts_imported_by(path)) & set(MAY_IMPORT) <= allowed, path


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("cli.app", {"numpy", "cv2", "pydantic", "matplotlib"}),
        ("workflows.report", {"cv2", "scipy", "matplotlib"}),
        (
            "workflows.run workflows.build workflows.sweep workflows.demo",
            {"torch", "onnx", "onnxruntime", "tensorflow"},
        ),
    ],
)
def test_heavy_packages_are_imported_only_on_use(modules, unwanted):
    imports = ", ".join(f"cosem_bench.{name}" for name in modules.split())
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"], text=True
    )
    assert not unwanted & set(loaded.split())


def test_every_link_in_the_docs_leads_to_a_file_and_a_heading():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
