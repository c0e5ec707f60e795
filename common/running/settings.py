"""What in a config decides a result, by which a rerun or a resumed training knows its own work."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from monai.bundle import ConfigParser

_WHOLE_REFERENCE = re.compile(r"[@%](\w+)(?![\w#:])")
_ABOUT_THE_MACHINE = ("bundle_root", "scripts", "device")


def digest_of(config: Mapping[str, Any]) -> str:
    """1 and 1.0 are one setting."""
    text = json.dumps(config, sort_keys=True, default=str)
    return hashlib.sha256(repr(json.loads(text, parse_int=float)).encode()).hexdigest()


def _without_modules(config: Any) -> Any:
    """Where a class lives, and what must be imported before it, decide nothing."""
    if isinstance(config, list):
        return [*map(_without_modules, config)]
    if not isinstance(config, dict):
        return config
    return {
        key: str(value).rpartition(".")[2] if key == "_target_" else _without_modules(value)
        for key, value in config.items()
        if key not in ("_requires_", "_desc_")
    }


@dataclass
class Settings:
    """`options` are the plain values that a user may give, and `components` the config that reads them."""

    options: dict[str, Any]
    components: dict[str, Any]

    @classmethod
    def of(cls, parser: ConfigParser, components: Sequence[str], but: Sequence[str] = ()) -> "Settings":
        reached: dict[str, Any] = {}
        pending = list(components)
        while pending:
            key = pending.pop()
            if key not in (*reached, *but, *_ABOUT_THE_MACHINE) and key in parser:
                value = parser[key]
                # An option whose default is an expression counts by its value.
                reached[key] = parser.get_parsed_content(key) if str(value)[:1] == "$" else value
                pending += _WHOLE_REFERENCE.findall(json.dumps(value, default=str))
        stored = _without_modules(json.loads(json.dumps(reached, sort_keys=True, default=str)))
        options = {key: value for key, value in stored.items() if not isinstance(value, dict) and "#" not in key}
        return cls(options, {key: value for key, value in stored.items() if key not in options})

    @property
    def digest(self) -> str:
        return digest_of(self.options | self.components)

    def keeps_components_of(self, config: Mapping[str, Any]) -> bool:
        """Whether nothing but options was laid over `config`."""
        return all(value == _without_modules(config.get(key)) for key, value in self.components.items())
