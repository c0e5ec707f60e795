"""Packing a bundle for the Model Zoo, with the parts of `common` that it uses under a name of its own."""

import ast
import hashlib
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from .catalogue import bundle_path, read_config
from .errors import Refusal
from .formats.atomic import replacing

_COMMON = Path(__file__).parent


def _retargeted(config: Any, package: str) -> Any:
    if isinstance(config, list):
        return [_retargeted(part, package) for part in config]
    if not isinstance(config, dict):
        return config
    config = {key: _retargeted(value, package) for key, value in config.items()}
    if config.get("_target_", "").startswith("common."):
        config |= {"_target_": package + config["_target_"].removeprefix("common"), "_requires_": "@scripts"}
    return config


def _sources(root: Path, *patterns: str) -> list[Path]:
    return sorted(path.relative_to(root) for pattern in patterns for path in root.glob(pattern) if path.is_file())


def _imported(module: str, source: bytes) -> Iterator[str]:
    """The dotted names that `source` imports, be they modules or what is in them."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _used_modules(names: Iterable[str]) -> list[Path]:
    """The files of `common` that the dotted `names` lead to, and all that those import."""
    pending, used = list(names), set()
    while pending:
        top, *parts = pending.pop().split(".")
        candidates = [Path(*parts[:depth], "__init__.py") for depth in range(len(parts) + 1)]
        candidates += [Path(*parts[:depth]).with_suffix(".py") for depth in range(1, len(parts) + 1)]
        for path in candidates if top == "common" else ():
            if path not in used and (_COMMON / path).is_file():
                used.add(path)
                pending += _imported(".".join((top, *path.with_suffix("").parts)), (_COMMON / path).read_bytes())
    return sorted(used)


def packed_files(name: str) -> Iterator[tuple[str, bytes]]:
    """Each file of the packed bundle, by its path from the bundle's own folder."""
    from .running.workflow import BUNDLE_ROOT_EXPRESSION  # Imported late, so that --help is quick.

    # Until these two have run, nothing of ours can be imported.
    bootstrap = {
        "bundle_root": BUNDLE_ROOT_EXPRESSION,
        "scripts": {"_target_": "site.addsitedir", "sitedir": "$str(@bundle_root) + '/scripts'"},
    }
    root, package, wanted = bundle_path(name), f"{name}_common", []
    for path in _sources(root, "LICENSE", "configs/**/*", "docs/*", "models/*.pt", "scripts/*.py"):
        content = (root / path).read_bytes()
        if path.suffix == ".json" and path.name != "format_1.json":
            wanted += re.findall(r'"(common\.[\w.]+)"', content.decode())
            config = _retargeted(json.loads(content), package)
            config |= {key: value for key, value in bootstrap.items() if key in config}
            content = json.dumps(config, indent=2).encode() + b"\n"
        elif path.suffix == ".py":
            wanted += _imported(path.stem, content)
            content = re.sub(rb"(?m)^( *from )common\b", rb"\1" + package.encode(), content)
        elif path.suffix == ".md":  # The manual and the other cards stay behind, so links to them become plain text.
            content = re.sub(rb"\[([^]]+)\]\(\.\./[^)]+\)", rb"\1", content)
        yield path.as_posix(), content
    for path in _used_modules(wanted):
        yield f"scripts/{package}/{path.as_posix()}", (_COMMON / path).read_bytes()


def pack_bundle(name: str, output_dir: Path) -> Path:
    """Write the bundle's zip, which is the same bytes each time, and its SHA-256 beside it as `sha256sum` would."""
    path = output_dir / f"{name}_v{read_config(name, 'metadata')['version']}.zip"
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for inside, content in packed_files(name):
                entry = zipfile.ZipInfo(f"{name}/{inside}")
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        path.with_name(f"{path.name}.sha256").write_text(f"{digest}  {path.name}\n", encoding="utf-8")
    except OSError as error:
        raise Refusal(f"{output_dir} cannot be written ({error.strerror}). Give another --output_dir.") from None
    return path
