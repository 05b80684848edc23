"""A command's help lists the targets that are installed, other packages' too."""

from typing import Any

from typer.core import TyperGroup


class WithChoices(TyperGroup):
    """It reads the registry only for a command's help, since that loads other packages' code."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and "--help" in arguments:
            _list_choices(command.params)
        return name, command, arguments


def _list_choices(options: list[Any]) -> None:
    from staer_hardware.targets import TARGETS, TORCH, chip_names, runtime_names

    choices = {
        "runtime": [TORCH, *runtime_names()],
        "deploy": runtime_names(),
        "to": [target.name for target in TARGETS.usable()],
        "chip": chip_names(),
    }
    for option in options:
        if option.name in choices:
            option.help = f"{option.help} Choose from {', '.join(choices[option.name])}."
