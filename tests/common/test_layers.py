import re

from support import ROOT

# From the ground up. A part may import only those before it.
LAYERS = (
    *("errors", "ranks", "console", "options", "catalogue", "geometry", "case"),
    *("filters", "physics", "formats", "transforms", "running", "training"),
    *("ct", "qsm", "denoising"),
    *("packing", "monai_label", "api", "cli"),
)
APART = ({"qsm", "ct"}, {"qsm", "denoising"})


def test_imports_inside_common_point_one_way_and_keep_qsm_and_ct_apart():
    for path in ROOT.glob("common/**/*.py"):
        parts = path.relative_to(ROOT / "common").with_suffix("").parts
        for dots, imported in re.findall(r"(?m)^ *from (\.+)(\w+)", path.read_text()):
            if len(dots) == len(parts) and parts != ("__init__",):
                assert LAYERS.index(imported) < LAYERS.index(parts[0]), f"{path} imports {imported}"
                assert {imported, parts[0]} not in APART, f"{path} imports {imported}"
