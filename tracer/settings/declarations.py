"""The schema as data, for the code that treats all settings alike."""

from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from tracer.settings.schema import DEFAULTS, Settings


class Declaration(msgspec.Struct, frozen=True):
    """What the schema says about one setting. `annotation` leaves out the None that stands for "not set"."""

    name: str
    annotation: Any
    default: Any

    @property
    def type(self) -> Any:
        return get_args(self.annotation)[0]

    @property
    def meta(self) -> Meta:
        meta: Meta = get_args(self.annotation)[1]
        return meta

    @property
    def unit(self) -> str:
        return str((self.meta.extra or {})["unit"])


DECLARATIONS = {
    name: Declaration(name, hint if get_origin(hint) is Annotated else get_args(hint)[0], getattr(DEFAULTS, name))
    for name, hint in get_type_hints(Settings, include_extras=True).items()
}
