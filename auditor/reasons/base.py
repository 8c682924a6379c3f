"""The `ReasonType` and `Reason` classes."""

from dataclasses import dataclass
from string import Formatter

ParameterValue = str | int | float


@dataclass(frozen=True)
class ReasonType:
    """One cause of an incomplete result. Behaviour depends on `code` and `is_permanent`, never on the text."""

    code: str
    template: str  # formatted with the reason's parameters
    next_step: str  # the one action that completes the result
    command: str = ""  # formatted with the parameters too
    is_permanent: bool = False  # True if no later cycle completes the result with the configured sources

    @property
    def parameter_names(self) -> frozenset[str]:
        return frozenset(name for _, name, _, _ in Formatter().parse(self.template + self.command) if name)

    def __call__(self, /, **parameters: ParameterValue) -> "Reason":
        return Reason(self, tuple(sorted(parameters.items())))


@dataclass(frozen=True)
class Reason:
    """A `ReasonType` with its parameters. They are stored and exported, so they hold no key or cell value."""

    type: ReasonType
    parameters: tuple[tuple[str, ParameterValue], ...] = ()

    @property
    def code(self) -> str:
        return self.type.code

    @property
    def text(self) -> str:
        return self.type.template.format_map(dict(self.parameters))

    @property
    def command(self) -> str:
        return self.type.command.format_map(dict(self.parameters))

    def get_parameter(self, name: str) -> ParameterValue:
        return dict(self.parameters)[name]

    def __str__(self) -> str:
        return self.text
