import re

from support import ROOT

# From the ground up. A part may import only those before it.
LAYERS = (
    *("errors", "ranks", "console", "options", "catalogue", "geometry"),
    *("filters", "physics", "simulation", "metrics", "networks"),
    *("io", "transforms", "writers", "running", "training"),
    *("packing", "monai_label", "api", "cli"),
)


def test_imports_inside_common_point_one_way():
    for path in ROOT.glob("common/**/*.py"):
        parts = path.relative_to(ROOT / "common").with_suffix("").parts
        for dots, imported in re.findall(r"(?m)^ *from (\.+)(\w+)", path.read_text()):
            if len(dots) == len(parts) and parts != ("__init__",):
                assert LAYERS.index(imported) < LAYERS.index(parts[0]), f"{path} imports {imported}"
