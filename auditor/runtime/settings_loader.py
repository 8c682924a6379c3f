"""Loads settings and reports validation errors, which never include a value."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from auditor.config.table_patterns import find_closest_name
from auditor.runtime.settings import Settings
from auditor.units import MB

ENVIRONMENT_PREFIX = "CASSANDRA_AUDITOR_"
MAX_FILE_BYTES = MB
MAX_ENTRIES = 100_000  # YAML aliases can expand a small file exponentially
MAX_DEPTH = 10
MAX_MERGE_DEPTH = 20  # nested merge keys
MAX_VALUE_LENGTH = 20_000
MAX_ERRORS, MAX_DISPLAYED_NAME_LENGTH = 10, 120
# Text copied from a web page has these in indents and after colons, where YAML does not treat them as spaces.
_NO_BREAK_SPACE = re.compile(rb"^[ -]*+(?:[\w.-]++: *+)?\xc2\xa0", re.MULTILINE)

SettingPath = tuple[str | int, ...]
SettingsTree = dict[str, Any]


class SettingsError(Exception):
    pass


def load_settings(
    path: Path | None, environment: Mapping[str, str], options: Mapping[SettingPath, object]
) -> Settings:
    """Options override the environment, which overrides the file."""
    origins: dict[SettingPath, str] = {}
    tree = _SettingsFileReader(path, origins).read_tree() if path else {}
    overrides = [
        *_iter_environment_overrides(environment),
        *((setting_path, value, "command line") for setting_path, value in options.items()),
    ]
    for setting_path, value, origin in overrides:
        _apply_override(tree, setting_path, value)
        origins[setting_path] = origin
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        errors = error.errors(include_url=False)
        lines = [_format_validation_error(details, origins) for details in errors[:MAX_ERRORS]]
        lines += [f"and {more:,} more"] if (more := len(errors[MAX_ERRORS:])) else []
        raise SettingsError("\n".join(lines)) from None


class _EntryLimitError(Exception):
    pass


class _BoundedYamlLoader(yaml.SafeLoader):
    """Stops parsing at `MAX_ENTRIES`, since parsing is the slow part."""

    _entry_count = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._entry_count += index is not None  # a mapping key has no index
        if self._entry_count > MAX_ENTRIES:
            raise _EntryLimitError
        return super().compose_node(parent, index)


class _SettingsFileReader:
    """Reads every scalar as text, since YAML's implicit typing converts `no`, `1:30` and `0123`."""

    def __init__(self, path: Path, origins: dict[SettingPath, str]) -> None:
        self._path, self._origins, self._entry_count, self._character_count = path, origins, 0, 0

    def read_tree(self) -> SettingsTree:
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise SettingsError(f"{self._path}: a settings file may be 1 MB at most")
            if space := _NO_BREAK_SPACE.search(content):
                line = content.count(b"\n", 0, space.start()) + 1
                raise SettingsError(f"{self._path}, line {line}: a no-break space; type a plain one instead")
            root = yaml.compose(content, _BoundedYamlLoader)
        except OSError as error:
            raise SettingsError(f"{self._path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise SettingsError(
                f"{self._path}, line {line}: not valid YAML: {_describe_yaml_error(error)}"
            ) from None
        except yaml.YAMLError:
            raise SettingsError(f"{self._path}: not text in UTF-8; save it in that encoding") from None
        except (ValueError, OverflowError):  # PyYAML's own checks miss these
            raise SettingsError(f"{self._path}: not valid YAML: a bad \\U escape or %YAML line") from None
        except _EntryLimitError:
            raise SettingsError(f"{self._path}: over {MAX_ENTRIES:,} entries") from None
        except RecursionError:
            raise SettingsError(f"{self._path}: nested more than {MAX_DEPTH} deep") from None
        tree = self._convert_node(root, ()) if root else None
        if not isinstance(tree, dict | None):
            raise SettingsError(f"{self._path}: expected lines of `name: value`")
        return tree or {}

    def _convert_node(self, node: yaml.Node, setting_path: SettingPath, merge_depth: int = 0) -> Any:
        self._entry_count += 1
        if self._entry_count > MAX_ENTRIES or len(setting_path) > MAX_DEPTH:
            raise self._create_error(
                node, f"over {MAX_ENTRIES:,} entries, or nested more than {MAX_DEPTH} deep"
            )
        if not node.tag.startswith("tag:yaml.org"):
            raise self._create_error(node, "a value that starts with ! needs quotes")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, setting_path, merge_depth)
        if isinstance(node, yaml.SequenceNode):
            self._origins.update(
                {(*setting_path, n): self._format_location(item) for n, item in enumerate(node.value)}
            )
            return [
                self._convert_node(item, (*setting_path, n), merge_depth) for n, item in enumerate(node.value)
            ]
        self._check_text(node)
        if re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", node.value) and not getattr(node, "style", None):
            raise self._create_error(node, "curly quotes are not quotes in YAML; use straight ones")
        return None if node.tag.endswith(":null") else node.value

    def _check_text(self, node: yaml.Node) -> None:
        self._character_count += len(node.value)
        if len(node.value) > MAX_VALUE_LENGTH:
            raise self._create_error(node, f"a name or value may be {MAX_VALUE_LENGTH:,} characters at most")
        if self._character_count > MAX_FILE_BYTES:
            raise self._create_error(
                node, "with its aliases written out, a settings file may be 1 MB at most"
            )
        if re.search(r"[\0\ud800-\udfff]", node.value):
            raise self._create_error(node, "a backslash escape here makes no character; use single quotes")

    def _convert_mapping(
        self, node: yaml.MappingNode, setting_path: SettingPath, merge_depth: int
    ) -> SettingsTree:
        if merge_depth > MAX_MERGE_DEPTH:
            raise self._create_error(
                node, f"<< merges a mapping into itself, or goes more than {MAX_MERGE_DEPTH} deep"
            )
        parts: list[SettingsTree] = []
        entries: SettingsTree = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._create_error(key, "a name must be plain text")
            self._check_text(key)
            if key.value == "<<":
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(part, yaml.MappingNode):
                        raise self._create_error(key, "<< needs a mapping")
                    parts.append(self._convert_node(part, setting_path, merge_depth + 1))
            elif key.value in entries:
                first = self._origins[*setting_path, key.value].rpartition(", ")[2]
                raise self._create_error(
                    key,
                    f"{_format_setting_path((*setting_path, key.value))} is given twice, first on {first}",
                )
            else:
                self._origins[*setting_path, key.value] = self._format_location(key)
                entries[key.value] = self._convert_node(value, (*setting_path, key.value), merge_depth)
        # An empty `tls:`, `jolokia:` or `agent:` enables it. Other empty entries are commented-out sections.
        for name in {"tls", "jolokia", "agent"} & entries.keys():
            entries[name] = {} if entries[name] is None and _is_blank(node, name) else entries[name]
        merged = {name: value for part in [*reversed(parts), entries] for name, value in part.items()}
        valid_names = _get_valid_names(setting_path) if None in merged.values() else []
        return {
            name: value
            for name, value in merged.items()
            if value is not None or (valid_names and name not in valid_names)
        }

    def _format_location(self, node: yaml.Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"

    def _create_error(self, node: yaml.Node, problem: str) -> SettingsError:
        return SettingsError(f"{self._format_location(node)}: {problem}")


def _is_blank(mapping: yaml.MappingNode, name: str) -> bool:
    return any(key.value == name and value.value == "" for key, value in mapping.value)


def _describe_yaml_error(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if r"'\t'" in problem:
        return "indent with spaces, not tabs"
    if "'`'" in problem and error.problem_mark and error.problem_mark.column == 0:
        return "remove Markdown's ``` lines"
    if "alias" in f"{problem} {error.context}" or "cannot start any token" in problem:
        return "a value that starts with *, @, % or ` needs quotes"
    return re.sub(r"""\s*(['"]).*\1""", " …", problem)  # the parser quotes input, perhaps a password


def _iter_environment_overrides(environment: Mapping[str, str]) -> Iterator[tuple[SettingPath, object, str]]:
    for variable, value in sorted(environment.items()):  # a section comes before what is in it
        words = variable.removeprefix(ENVIRONMENT_PREFIX).lower().split("__")
        # Kubernetes sets CASSANDRA_AUDITOR_PORT and the like for a Service of that name.
        is_setting = variable.startswith(ENVIRONMENT_PREFIX) and (
            words[1:] or words[0] in Settings.model_fields
        )
        if is_setting and value:  # Compose passes a variable that is not set as an empty one
            if words[0] == "checks" and len(words) > 1:
                words[1] = words[1].replace("_", "-")
            yield tuple(words), value, variable


def _apply_override(tree: SettingsTree, setting_path: SettingPath, value: object) -> None:
    *parents, name = map(str, setting_path)
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    # An override removes its mutually exclusive alternative (`x` or `x_file`, `every` or `cron`).
    alternative = name.removesuffix("_file") if name.endswith("_file") else f"{name}_file"
    tree.pop({"every": "cron", "cron": "every"}.get(name, alternative), None)
    tree[name] = value


def _format_validation_error(details: ErrorDetails, origins: Mapping[SettingPath, str]) -> str:
    setting_path = displayed_path = tuple(name for name in details["loc"] if name != "[key]")
    problem = details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        valid_names = _get_valid_names(setting_path[:-1])
        suggestion = find_closest_name(_format_setting_path(setting_path[-1:]), valid_names, 0.5)
        problem = "unknown setting; " + (
            f"did you mean {suggestion}?" if suggestion else f"use {', '.join(valid_names)}"
        )
        if details["input"] is None:  # in {password: a,b}, the rest of the password is a name with no value
            displayed_path = (*setting_path[:-1], "…")
    elif details["type"] in ("model_type", "dict_type"):
        problem = "expected lines of `name: value` under it"
    elif details["type"] == "tuple_type":
        problem = "expected a list"
    parent_origins = (origins.get(setting_path[:length]) for length in range(len(setting_path), 0, -1))
    child_origins = (
        origin for inner, origin in origins.items() if inner[: len(setting_path)] == setting_path
    )
    return f"{next(filter(None, parent_origins), None) or next(child_origins, 'settings')}: {_format_setting_path(displayed_path)}: {problem}"


def _format_setting_path(setting_path: SettingPath) -> str:
    """Formats a path, truncating names at an invalid character: YAML reads `password:hunter2` as a name."""
    names = (re.sub(r'(?s)[^\w.*"-].*', "…", str(name)) for name in setting_path)
    return ".".join(
        name[:MAX_DISPLAYED_NAME_LENGTH] + "…" * (len(name) > MAX_DISPLAYED_NAME_LENGTH) for name in names
    )


def _get_valid_names(setting_path: SettingPath) -> list[str]:
    """Returns the setting names valid under `setting_path`, or an empty list if any name is valid."""
    annotation: Any = Settings
    for name in setting_path:
        if _is_section(annotation):
            field = annotation.model_fields.get(name)
            annotation = field and field.annotation
            if type(None) in get_args(annotation):
                annotation = get_args(annotation)[0]
        else:
            annotation = next(filter(_is_section, get_args(annotation)), None)
    return (
        [field.alias or name for name, field in annotation.model_fields.items()]
        if _is_section(annotation)
        else []
    )


def _is_section(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)
