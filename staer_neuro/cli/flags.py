"""The flags that stand for settings, made from the settings' declarations."""

import json
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

if TYPE_CHECKING:
    from ..recipe.declared import Declared


class WithSettings(TyperCommand):
    """A command with `--set`, to which `--batch-size 5` comes as `--set batch_size=5`.

    Its flags are made on first use: the declarations load numpy, and `staer --help` needn't.
    """

    _params: list[Any]
    _flags: list[Any] | None = None

    @property
    def params(self) -> list[Any]:
        if self._flags is None:
            self._flags = _flags_of(str(self.name))
            place = [parameter.name for parameter in self._params].index("set_")
            self._params[place:place] = self._flags
        return self._params

    @params.setter
    def params(self, params: list[Any]) -> None:
        self._params = params

    def invoke(self, ctx: Any) -> Any:
        pairs = [
            f"{flag.name}={json.dumps(value, ensure_ascii=False)}"
            for flag in self._flags or ()
            if (value := ctx.params.pop(flag.name)) is not None
        ]
        ctx.params["set_"] = [*(ctx.params["set_"] or ()), *pairs]  # last, so that a flag wins
        return super().invoke(ctx)


def _flags_of(command: str) -> list[Any]:
    """Typer builds them from a signature, the one way that all its versions share."""
    from ..recipe.declared import declared

    def flags() -> None: ...

    parameters = [_parameter(s) for s in declared() if command in s.about.flag_on]
    vars(flags)["__signature__"] = Signature(parameters)
    flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = Typer(add_completion=False)
    app.command()(flags)
    return get_command(app).params


def _parameter(setting: "Declared") -> Parameter:
    from ..recipe.registry import METHODS

    meaning = setting.meaning.replace("`", "")
    if setting.key == "method":
        meaning += f": {', '.join(METHODS)}"
    option = Option(
        f"--{setting.key.replace('_', '-')}", help=f"{meaning}.", metavar=setting.about.metavar
    )
    annotation = Annotated[setting.scalar | None, option]  # type: ignore[name-defined]
    return Parameter(setting.key, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
